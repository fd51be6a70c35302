export * from "../lab/index.ts";
export { LabCluster, webPod, webPodSpec, webService } from "./cluster.ts";
export { startConfinedAgents } from "./confined-agents.ts";
export { describeLab } from "./describe-lab.ts";
export { kkctlEnv, runKkctl, spawnKkctl } from "./kkctl.ts";
export { loopback } from "./loopback.ts";
export { freePort, freePorts } from "./ports.ts";
export { tempDir } from "./temp-dir.ts";
