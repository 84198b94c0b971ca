# Starts the shell of `test-tools --enter`, with the variables that the case ended with.
# shellcheck disable=SC1091 # The case writes this file.
. "$CASE_FOLDER/variables"
# shellcheck source=lib.sh
. "$SUITE/lib.sh"
[ ! -d "$SERVED" ] || start_registry
