use deno
serve_npm
export DENO_NO_UPDATE_CHECK=1
rm package.json
write main.ts 'import oldName from "npm:tiny-old@1";' 'console.log(oldName);'
write sum_test.ts 'Deno.test("passes", () => {});'
as_user 'deno run main.ts'
remember_caches ~/.cache/deno

hides_token ~/.npmrc
prints '1 passed' jailed 'NO_COLOR=1 deno test'
check_package_manager : 'deno run main.ts' 'sed -i "p;s/old/new/g" main.ts'
