import { Readable } from "node:stream";
import { describe, expect, it } from "vitest";
import { parse } from "yaml";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { manifestEdits } from "../../system/kubernetes/found-node.ts";
import { adoptedUpgrade } from "./adopted-upgrade.ts";

const CONFIG = "/var/lib/kubelet/config.yaml";
const SAVED = "/etc/kubernetes/kkctl/kubelet-config-before-upgrade.yaml";
const OWN = "# This node is small.\nmaxPods: 20\n";

describe("a node's own kubelet configuration", () => {
  /** Upgrades a worker with a kubeadm that writes `written` there, and gives what the file then has. */
  async function afterUpgrade(files, written, { fails = false } = {}) {
    const context = scriptedContext(files, async (argv) => {
      if (!argv.includes("upgrade")) return {};
      await context.host.write(CONFIG, written);
      if (fails) throw new Error("kubeadm failed");
      return {};
    });
    const openBlob = () => Readable.from([Buffer.from("kubeadm")]);
    const upgrade = adoptedUpgrade.run(
      { node: "w1", kubeadm: {}, args: ["upgrade", "node"] },
      { ...context, openBlob },
    );
    await (fails ? expect(upgrade).rejects.toThrow("kubeadm failed") : upgrade);
    expect(await context.host.list("/usr/local/bin")).toEqual([]);
    expect(await context.host.stat(SAVED)).toBeUndefined();
    return context.host.readText(CONFIG);
  }

  it.each([false, true])("stays to the byte, whether kubeadm fails (%s) or not", async (fails) => {
    expect(await afterUpgrade({ [CONFIG]: OWN }, "maxPods: 110\n", { fails })).toBe(OWN);
  });

  it("comes back after a crash that left kubeadm's in its place", async () => {
    expect(await afterUpgrade({ [CONFIG]: "maxPods: 110\n", [SAVED]: OWN }, "maxPods: 110\n")).toBe(OWN);
  });

  it("gains the runtime's socket when kubeadm moves that out of the flags", async () => {
    const text = await afterUpgrade({ [CONFIG]: OWN }, "maxPods: 110\ncontainerRuntimeEndpoint: unix:///a.sock\n");
    expect(parse(text)).toEqual({ maxPods: 20, containerRuntimeEndpoint: "unix:///a.sock" });
  });
});

it("takes changed flags for edits of a manifest, but not their order, a comment, the image or a new CA folder", async () => {
  const stdout = [
    ...["--- /etc/kubernetes/manifests/kube-apiserver.yaml", "+++ new manifest", "@@ -1,9 +1,9 @@"],
    ...[
      "-    - --moved=1",
      "     - --same=1",
      "+    - --moved=1",
      "-    # why",
      "-    - --added=1",
      "+    - --removed=1",
    ],
    ...["-    image: a:v1", "+    image: b:v1", "+    - mountPath: /etc/pki", "-    - mountPath: /etc/keys"],
  ].join("\n");
  const context = scriptedContext({}, async () => ({ stdout }));
  expect(await manifestEdits("v1.33.4", context)).toEqual(["- --added=1", "- mountPath: /etc/keys", "+ --removed=1"]);
});
