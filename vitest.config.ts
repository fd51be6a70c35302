import { defineConfig } from "vitest/config";

const MINUTE = 60_000;

/** A folder of test/ whose files start real processes, and so run one at a time. */
const suite = (name: string, timeout: number) => ({
  test: {
    name,
    include: [`test/${name}/**/*.test.ts`],
    fileParallelism: false,
    testTimeout: timeout,
    hookTimeout: timeout,
  },
});

export default defineConfig({
  test: {
    projects: [
      { test: { name: "unit", include: ["{agent,cli,coordinator,shared,scripts}/**/*.test.ts"], testTimeout: MINUTE } },
      suite("integration", 2 * MINUTE),
      suite("hosts", 5 * MINUTE),
      suite("cluster", 10 * MINUTE),
    ],
  },
});
