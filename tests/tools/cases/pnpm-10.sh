check_pnpm pnpm-10
