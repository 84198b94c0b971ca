# `micromamba run` finds an environment that is not active.
use managers
export MAMBA_ROOT_PREFIX="$HOME/micromamba"
micromamba create --yes --quiet --offline --name work
write_program ~/micromamba/envs/work/bin/greet 'echo "$GREETING"'
write ~/micromamba/envs/work/etc/conda/activate.d/greeting-activate.sh 'export GREETING="hello from the environment"'
write ~/micromamba/envs/work/etc/conda/activate.d/env_vars.sh 'export SERVICE_TOKEN=made-up-token'
remember_caches ~/micromamba

prints 'hello from the environment' jailed 'micromamba run --name work greet'
! in_jail || prints 'no token' jailed 'micromamba run --name work printenv SERVICE_TOKEN || echo no token'
caches_are_unchanged
