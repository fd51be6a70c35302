import { defineConfig } from "vitest/config";

const MINUTE = 60_000;
const UNIT = "{agent,cli,coordinator,shared,scripts}/**/*.test.ts";
/** Unit tests that replace a module or a variable of the environment. */
const ISOLATED = [
  "agent/cri/pods.test.ts",
  "agent/resources/kubeadm/join.test.ts",
  "agent/resources/kubernetes/reset.test.ts",
  "cli/artifacts/provide.test.ts",
  "cli/plan/read-plan.test.ts",
];

/** A folder of test/ whose files start real processes, and so run one at a time, after those of a lower `order`. */
const suite = (name: string, order: number, timeout: number) => ({
  test: {
    name,
    include: [`test/${name}/**/*.test.ts`],
    fileParallelism: false,
    sequence: { groupOrder: order },
    testTimeout: timeout,
    // A suite may wait its turn for the one cluster that the machine has room for.
    hookTimeout: 30 * MINUTE,
  },
});

export default defineConfig({
  test: {
    projects: [
      // Loading the source anew for each file would take longer than the tests do.
      {
        test: { name: "unit", include: [UNIT], exclude: ISOLATED, isolate: false, maxWorkers: 2, testTimeout: MINUTE },
      },
      { test: { name: "unit-isolated", include: ISOLATED, maxWorkers: 2, testTimeout: MINUTE } },
      suite("integration", 1, 2 * MINUTE),
      suite("hosts", 2, 5 * MINUTE),
      suite("registries", 2, 5 * MINUTE),
      suite("cluster", 3, 10 * MINUTE),
      suite("access", 4, 10 * MINUTE),
      suite("lifecycle", 4, 15 * MINUTE),
      suite("operator", 4, 5 * MINUTE),
      suite("offline", 4, 10 * MINUTE),
      suite("adoption", 4, 10 * MINUTE),
      suite("faults", 5, 5 * MINUTE),
    ],
  },
});
