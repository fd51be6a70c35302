import { expect, it } from "vitest";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { kubeadmUpgrade } from "./upgrade.ts";

const configOf = (kubernetesVersion, fields) =>
  JSON.stringify({ kind: "ClusterConfiguration", kubernetesVersion, ...fields });

it("upgrades a later control plane from the plan as it is now, which may have changed since the first", async () => {
  const applied = JSON.stringify({ config: configOf("v1.33.4"), manifests: {} });
  let uploaded = "";
  const context = scriptedContext({ "/etc/kubernetes/kkctl/applied.json": applied }, async (argv) => {
    if (argv.includes("upload-config")) uploaded = await context.host.readText(argv.at(-1));
    return {};
  });
  const config = configOf("v1.34.3", { scheduler: { extraArgs: { added: "since" } } });
  await kubeadmUpgrade.run({ controlPlane: { config }, first: false }, context);
  expect(uploaded).toMatch(/v1\.34\.3.*since/s);
  expect(context.ran.at(-1)).toContain("upgrade node");
});
