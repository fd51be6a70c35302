import { expect, it } from "vitest";
import { planFromDocument } from "./load.ts";
import { renderNode } from "./preview/render.ts";

function render(spec) {
  const nodes = [{ name: "n1", address: "192.0.2.1" }];
  const registries = { "hub.test": { address: "192.0.2.5" } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec: { nodes, registries, ...spec } });
  return renderNode(plan, plan.spec.nodes[0], { addresses: new Map() });
}

it.each([
  { path: "/etc/hosts" },
  { path: "/etc/containerd/config.toml" },
  { path: "/etc/containerd/certs.d/hub.test/hosts.toml" },
  { path: "/etc/containerd/certs.d/hub.test/hosts.toml", block: true },
  { path: "/etc/sysctl.d/zz-kkctl-vm.swappiness.conf" },
])("refuses the file %j, which kkctl would write over", (file) => {
  const spec = { files: [{ ...file, content: "x" }], sysctls: { "vm.swappiness": "1" } };
  expect(() => render(spec)).toThrow(`kkctl writes ${file.path} itself`);
});

it("refuses to stop a service that kkctl starts", () => {
  expect(() => render({ services: [{ name: "containerd", running: false }] })).toThrow("containerd.service");
});

it("lets the plan have a block beside kkctl's, and agree about a service", () => {
  const files = render({
    files: [{ path: "/etc/hosts", block: true, content: "192.0.2.9 db\n" }],
    services: ["containerd"],
  });
  expect(String(files.get("/etc/hosts").body)).toMatch(/hub\.test.*192\.0\.2\.9 db/s);
});
