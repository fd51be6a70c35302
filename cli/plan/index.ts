export { resolvePlanPath } from "./files.ts";
export { type LoadedPlan, readPlan } from "./read-plan.ts";
