# Chromium's own sandbox is off, as it is under playwright: it does not start as root or without user namespaces.
need chromium
write page.html '<body><script>document.body.append("answer ", 6 * 7)</script>'
chromium='chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync'
chromium="$chromium --disable-background-networking --disable-component-update"

prints 'answer 42' jailed "$chromium --dump-dom page.html"
jailed "$chromium --screenshot=page.png page.html"
[ -s page.png ]
