import { once } from "node:events";
import { connect } from "node:net";
import { DOCKER_SOCKET } from "../../../shared/docker/names.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { HARBOR } from "../../../shared/own-registry.ts";
import type { ReadHost } from "../../host/host.ts";
import { askDocker, dockerContainers, readDockerUnit } from "../../system/docker.ts";

const PROJECT_LABEL = "com.docker.compose.project";
const OWN_LABEL = `${PROJECT_LABEL}=${HARBOR.project}`;
const WAIT_MS = 10_000;

/** The names of Docker's containers, running or not, that are not those of kkctl's Harbor. */
export async function foreignContainers(host: ReadHost, signal: AbortSignal): Promise<string[]> {
  if (!(await dockerRuns(host))) return [];
  return (await dockerContainers([], signal, true))
    .filter(({ Labels }) => Labels[PROJECT_LABEL] !== HARBOR.project)
    .flatMap(({ Names }) => Names.map((name) => name.slice(1)))
    .sort();
}

/** Whether the node has a Harbor that kkctl did not install. A Docker that hangs must not cost the node its facts. */
export async function hasForeignHarbor(host: ReadHost): Promise<boolean> {
  const names = await foreignContainers(host, AbortSignal.timeout(WAIT_MS)).catch((): string[] => []);
  return names.includes("harbor-core");
}

/** Whether something other than kkctl's Harbor listens on this port of the node. */
export async function isPortTaken(port: number, host: ReadHost, signal: AbortSignal): Promise<boolean> {
  const socket = connect({ host: "127.0.0.1", port, signal });
  const listens = await once(socket, "connect").then(
    () => true,
    () => false,
  );
  socket.destroy();
  if (!listens || !(await dockerRuns(host))) return listens;
  const own = await askDocker<{ Ports: { PublicPort?: number }[] }[]>(
    `/containers/json?${new URLSearchParams({ filters: JSON.stringify({ label: [OWN_LABEL] }) })}`,
    signal,
  );
  return !own?.some(({ Ports }) => Ports.some(({ PublicPort }) => PublicPort === port));
}

/** The ids of the running containers of kkctl's Harbor, if these steps stop it. Docker gives containerd the same ids. */
export async function containersEndedBy(steps: readonly Step[], host: ReadHost): Promise<string[]> {
  const stops = steps.some(({ id, kind }) => kind.case === "release" && id === `service:${HARBOR.unit}`);
  if (!stops || !(await dockerRuns(host))) return [];
  return (await dockerContainers([OWN_LABEL], AbortSignal.timeout(WAIT_MS))).map(({ Id }) => Id);
}

async function dockerRuns(host: ReadHost): Promise<boolean> {
  return !host.confined && (await host.stat(DOCKER_SOCKET)) !== undefined && (await readDockerUnit(host)).active;
}
