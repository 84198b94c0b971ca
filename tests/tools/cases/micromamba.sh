# `micromamba run` finds an environment that is not active.
use managers
export MAMBA_ROOT_PREFIX="$HOME/micromamba"
micromamba create --yes --quiet --offline --name work
write_program ~/micromamba/envs/work/bin/greet 'echo "$GREETING"'
write ~/micromamba/envs/work/etc/conda/activate.d/greeting.sh 'export GREETING="hello from the environment"'
remember_caches ~/micromamba

prints 'hello from the environment' jailed 'micromamba run --name work greet'
caches_are_unchanged
