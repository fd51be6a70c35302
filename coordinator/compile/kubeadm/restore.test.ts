import { expect, it } from "vitest";
import { planFromDocument } from "../../plan/index.ts";
import { restorePhases } from "./restore.ts";

it.each(["v1.24.3", "v1.34.3"])("ends a restore of %s by restarting the workers' kubelets", (version) => {
  const nodes = [
    { name: "cp", address: "192.0.2.1", roles: ["control-plane"] },
    { name: "w", address: "192.0.2.2", roles: ["worker"] },
  ];
  const kubernetes = { version, network: { plugin: "bridge" } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec: { nodes, kubernetes } });
  const last = restorePhases({ digest: "snapshot" }, "run").at(-1);
  const commands = plan.spec.nodes.map((node) => last.steps({ plan, node }).map(({ kind }) => kind.value.argv));
  expect(commands).toEqual([[], [["systemctl", "restart", "kubelet.service"]]]);
});
