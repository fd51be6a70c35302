import { HARBOR } from "../../../shared/own-registry.ts";
import type { ReadHost } from "../../host/host.ts";

const DOCKER_PID_FILE = "/run/docker.pid";
const LIST_TIMEOUT_MS = 15_000;

/** The names of Docker's containers, running or not, that are not those of kkctl's Harbor. */
export async function otherContainers(host: ReadHost): Promise<string[]> {
  // Asking a Docker that is stopped would start it, through its socket.
  if (host.confined || !(await host.stat(DOCKER_PID_FILE))) return [];
  const argv = ["docker", "ps", "--all", "--format", '{{.Names}} {{.Label "com.docker.compose.project"}}'];
  const { stdout } = await host.tryRun(argv, { timeoutMs: LIST_TIMEOUT_MS });
  return stdout.split("\n").flatMap((line) => {
    const [name, project] = line.split(" ");
    return name && project !== HARBOR.project ? [name] : [];
  });
}

/** Whether the node has a Harbor that kkctl did not install. A Docker that hangs must not cost the node its facts. */
export async function hasForeignHarbor(host: ReadHost): Promise<boolean> {
  return (await otherContainers(host).catch((): string[] => [])).includes("harbor-core");
}
