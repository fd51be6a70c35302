import { randomUUID } from "node:crypto";
import { type Host, type Lab, type LabPlanOptions, labPlan, runtimeVersions } from "../lab/index.ts";
import { kkctlJson } from "./bundles.ts";

/** The fields under `containerd` that name one of the lab's two releases. */
export async function releaseFields(series: "1.7" | "2.x"): Promise<{ version: string; runcVersion: string }> {
  const { containerd, runc } = await runtimeVersions(series === "1.7" ? "containerd-1.7" : "containerd");
  return { version: containerd, runcVersion: runc };
}

/** Runs a kkctl command on a plan with these options. It throws unless kkctl exits with `status`. */
export async function withPlan(lab: Lab, command: string, options: LabPlanOptions, status = 0) {
  return kkctlJson([command, (await labPlan(lab, options)).path], { lab, status });
}

/** A shell command that starts a container outside Kubernetes, where Docker would. Its root is the host's own /usr. */
export const runContainer = (id: string = randomUUID()): string =>
  `mkdir -p /srv/root/usr && ln -sfT usr/lib /srv/root/lib && ln -sfT usr/lib64 /srv/root/lib64 &&
  ctr -n moby run --detach --null-io --net-host --mount type=bind,src=/usr,dst=/usr,options=rbind:ro \\
    --rootfs /srv/root ${id} /usr/bin/sleep infinity`;

/** The ids of the containers that containerd knows to be running. */
export async function runningContainers(host: Host): Promise<string[]> {
  const listed = await host.output(`ctr -n moby tasks ls | awk '$3 == "RUNNING" { print $1 }' | sort`);
  return listed.split("\n").filter(Boolean);
}

/** The version of the daemon that answers, with a `v`. */
export async function servingVersion(host: Host): Promise<string> {
  return `v${/Server:\s+Version:\s+v?([\d.]+)/.exec(await host.output(["ctr", "version"]))?.[1]}`;
}

export const daemonPid = (host: Host): Promise<string> =>
  host.output("systemctl show --property=MainPID --value containerd");
