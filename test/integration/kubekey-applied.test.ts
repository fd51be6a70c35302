import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { startConfinedAgents, tempDir } from "../support/index.ts";

it("reads KubeKey's file in the light of the plan that was applied under its name", async () => {
  const fleet = await startConfinedAgents(1);
  onTestFinished(() => fleet.stop());
  const file = join(tempDir(), "config-sample.yaml");
  // A Kubernetes that is refused ends each command once it has printed its notes.
  const spec = {
    hosts: [{ name: "a", address: "127.0.0.1" }],
    roleGroups: { master: ["a"] },
    kubernetes: { version: "v1.20.0" },
  };
  const header = { apiVersion: "kubekey.kubesphere.io/v1alpha2", kind: "Cluster", metadata: { name: "demo" } };
  await writeFile(file, JSON.stringify({ ...header, spec }));

  expect((await fleet.kkctl(["diff", file])).stderr).toContain("which means Docker, as in KubeKey");
  expect(await fleet.kkctl(["apply", await fleet.plan({})])).toMatchObject({ exitCode: 0 });
  for (const command of ["diff", "apply"]) {
    expect((await fleet.kkctl([command, file])).stderr).toContain("the applied plan has containerd, which stays");
  }
});
