check_pnpm pnpm-12
