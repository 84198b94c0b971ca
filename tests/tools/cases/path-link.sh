# A program on PATH is a link into its install, and reads its other files from there.
write_program ~/opt/x-1.2/bin/x 'cat "$(dirname "$(readlink -f "$0")")/../share/greeting"'
write ~/opt/x-1.2/share/greeting 'hello from x'
write ~/opt/private/notes "$TOKEN"
mkdir -p ~/.local/bin
ln -s ~/opt/x-1.2/bin/x ~/.local/bin/x
PATH=$HOME/.local/bin:$PATH

prints 'hello from x' jailed x
prints 'hello from x' jailed --tier read-only x
hides_token ~/opt/private/notes
