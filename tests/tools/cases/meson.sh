need meson ninja
write main.c 'int main(void) { return 0; }'
write meson.build "project('project', 'c')" "test('main', executable('main', 'main.c'))"

jailed 'meson setup build; meson test -C build'
as_user 'touch main.c; meson test -C build'
