import type { CommandResult } from "../lab/command.ts";
import { BUSYBOX_IMAGE, type Host, type Lab, type LabPlanOptions, labPlan } from "../lab/index.ts";
import { merge } from "../lab/plan.ts";
import { runKkctl } from "./kkctl.ts";

/** A plan that a test edits and applies, and kubectl on the first of its hosts. */
export class LabCluster {
  readonly lab: Lab;
  plan: LabPlanOptions & { hosts: Host[] };
  kubectlCommand = ["kubectl", "--kubeconfig=/etc/kubernetes/admin.conf"];

  constructor(lab: Lab, plan: LabPlanOptions & { hosts: Host[] }) {
    this.lab = lab;
    this.plan = plan;
  }

  kkctl(...args: string[]): Promise<CommandResult> {
    return runKkctl(args, { lab: this.lab });
  }

  /** The plan's file, with `edit` merged over it for this once. */
  async planFile(edit: LabPlanOptions = {}): Promise<string> {
    return (await labPlan(this.lab, this.edited(edit))).path;
  }

  /** Runs a command on the edited plan, and does not keep the edit. */
  async attempt(command: "apply" | "diff", edit: LabPlanOptions = {}, ...flags: string[]): Promise<CommandResult> {
    return this.kkctl(command, await this.planFile(edit), ...flags);
  }

  /** Keeps the edit and applies it. It throws, with kkctl's report, unless that succeeds. */
  async apply(edit: LabPlanOptions = {}, ...flags: string[]): Promise<CommandResult> {
    this.plan = this.edited(edit);
    const result = await this.attempt("apply", {}, ...flags);
    if (result.exitCode !== 0) throw new Error(`apply exited ${result.exitCode}:\n${result.stderr.slice(-6000)}`);
    return result;
  }

  kubectl(args: string[], { on = this.plan.hosts[0], input }: { on?: Host; input?: string } = {}): Promise<string> {
    if (!on) throw new Error("the plan has no hosts");
    return on.output([...this.kubectlCommand, "--request-timeout=30s", ...args], { input });
  }

  async create(...objects: object[]): Promise<void> {
    await this.kubectl(["apply", "-f", "-"], {
      input: JSON.stringify({ apiVersion: "v1", kind: "List", items: objects }),
    });
  }

  /** Each node's Ready condition, by name. */
  async readiness(on?: Host): Promise<Record<string, string>> {
    const template = '{range .items[*]}{.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{"\\n"}{end}';
    const lines = await this.kubectl(["get", "nodes", "-o", `jsonpath=${template}`], { on });
    return Object.fromEntries(
      lines
        .trim()
        .split("\n")
        .map((line) => line.split(" ")),
    );
  }

  private edited(edit: LabPlanOptions): LabPlanOptions & { hosts: Host[] } {
    return merge({ ...this.plan }, { ...edit }) as unknown as LabPlanOptions & { hosts: Host[] };
  }
}

/** A pod's spec that answers HTTP on port 8080 with its name, and at /cgi-bin/peer with the caller's address. */
export function webPodSpec(extra: object = {}): object {
  const script = [
    "mkdir -p /tmp/www/cgi-bin && cd /tmp/www && hostname >index.html",
    `printf '#!/usr/local/bin/sh\\necho; echo $REMOTE_ADDR\\n' >cgi-bin/peer && chmod +x cgi-bin/peer`,
    "exec httpd -f -p 8080",
  ].join(" && ");
  const container = { name: "web", image: BUSYBOX_IMAGE, command: ["sh", "-c", script] };
  return { terminationGracePeriodSeconds: 0, containers: [container], ...extra };
}

export function webService(name: string): object {
  return {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name },
    spec: { selector: { app: name }, ports: [{ port: 8080 }] },
  };
}

export function webPod(name: string, nodeName: string): object {
  return { apiVersion: "v1", kind: "Pod", metadata: { name, labels: { app: name } }, spec: webPodSpec({ nodeName }) };
}
