import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { execa } from "execa";
import { expect, it } from "vitest";
import { K3S_BINARY, K3S_DATA } from "../../../shared/k3s.ts";
import { tempDir } from "../../../test/support/temp-dir.ts";
import { planFromDocument } from "../../load.ts";
import { renewalJob } from "./maintenance.ts";

// k3s and systemctl are stand-ins, in a folder that also stands for k3s's data.
it.each([
  [["Ready", "Ready", "NotReady"], false],
  [["Ready", "Ready,SchedulingDisabled", "Ready"], true],
  [["Ready", "Ready", "Ready", "Ready", "NotReady"], true],
  [["Ready"], true],
])("with servers that are %j, the renewal timer stops its own: %s", async (states, stops) => {
  const nodes = [{ name: "n1", address: "192.0.2.1", roles: ["control-plane"] }];
  const kubernetes = { distribution: "k3s", version: "v1.34.3+k3s1", network: { plugin: "flannel" } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec: { nodes, kubernetes } });
  const { script, args } = renewalJob({ plan, node: plan.spec.nodes[0] }, "when due");
  const folder = tempDir();
  const witness = `${folder}/server/tls/serving-kube-apiserver.crt`;
  mkdirSync(`${folder}/server/tls`, { recursive: true });
  await execa("touch", ["--date=2 years ago", witness, `${folder}/calls`]);
  const listing = states.map((state, at) => `s${at} ${state}`).join("\n");
  writeFileSync(`${folder}/k3s`, `#!/bin/sh\n[ $1 = kubectl ] && echo "${listing}" || touch ${witness}\n`, {
    mode: 0o755,
  });
  writeFileSync(`${folder}/systemctl`, `#!/bin/sh\necho $1 >>${folder}/calls\n`, { mode: 0o755 });

  const local = script
    .replaceAll(K3S_BINARY, `${folder}/k3s`)
    .replaceAll(K3S_DATA, folder)
    .replaceAll("systemctl", `${folder}/systemctl`);
  const { exitCode } = await execa("sh", ["-c", local, "sh", ...args], { reject: false });
  expect([readFileSync(`${folder}/calls`, "utf8").includes("stop"), exitCode]).toEqual([stops, stops ? 0 : 1]);
});
