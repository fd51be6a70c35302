import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { expect, it } from "vitest";
import { activeKeyRing } from "../../agent/resources/encryption/key-file.ts";
import { handlers } from "../../agent/resources/index.ts";
import { GraphBuilder } from "../../compile/graph/builder.ts";
import { addKeySharing, addKeySwitch, keyChangeOf } from "../../compile/graph/encryption.ts";
import { planFromDocument } from "../../compile/load.ts";
import { addRotation, requireSnapshotKeys } from "../../coordinator/operations/encryption.ts";
import { ENCRYPTION_CONFIG, storedPrefix } from "../../shared/encryption.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { manifestOf } from "../../shared/kubeadm.ts";
import { folderHost } from "../support/folder-host.ts";
import { tempDir } from "../support/temp-dir.ts";

const plan = planFromDocument({
  metadata: { name: "p" },
  spec: {
    nodes: [1, 2, 3].map((n) => ({ name: `cp${n}`, address: `192.0.2.${n}`, roles: ["control-plane"] })),
    kubernetes: { version: "v1.34.3", network: { plugin: "bridge" }, encryption: {} },
  },
});

/**
 * Three control planes with the real task graphs, key steps and files. Only the API servers and etcd are modelled: a
 * server has the keys that its file had when it started, and writes a Secret after every step.
 */
class Cluster {
  nodes = plan.spec.nodes.map((node) => ({ node, host: folderHost(), flagged: false, loaded: { keys: {} } }));
  /** The keys that stored Secrets are under. Undefined stands for clear. */
  stored = new Set([undefined]);
  everUsed = new Set();
  rewrittenWith = "";

  targets() {
    return Promise.all(
      this.nodes.map(async ({ node, host, flagged, loaded }) => {
        const ring = await activeKeyRing(host);
        const encryption = {
          configFile: flagged ? ENCRYPTION_CONFIG : "",
          keys: Object.keys(ring.keys),
          writeKey: ring.writeKey,
          restartDue: flagged && JSON.stringify(ring) !== JSON.stringify(loaded),
          rewrittenWith: flagged ? this.rewrittenWith : undefined,
        };
        const facts = create(FactsSchema, { features: ["hardening"], kubernetes: { joined: true, encryption } });
        return { plan, node, facts, resolved: { addresses: new Map() } };
      }),
    );
  }

  async tasks(command, primary = 0) {
    const [graph, targets] = [new GraphBuilder(), await this.targets()];
    const change = keyChangeOf(targets, targets[primary]);
    if (command === "rotate" && this.nodes.every(({ flagged }) => flagged)) addRotation(graph, targets, { note() {} });
    else if (change) {
      const shared = addKeySharing(graph, change);
      for (const { node, flagged } of this.nodes) if (!flagged) graph.add(node, "change", [{ id: "flag" }]);
      addKeySwitch(graph, change, shared);
    }
    return graph.tasks;
  }

  /** Runs the tasks, and stops after so many steps. */
  async run(tasks, steps = Infinity) {
    const outputs = {};
    for (const task of tasks) {
      const at = this.nodes.find(({ node }) => node.name === task.node);
      outputs[task.id] = {};
      for (const { kind } of task.steps) {
        if (steps-- === 0) return;
        const inputs = Object.assign({}, ...[...task.after, task.id].map((id) => outputs[id]));
        const output = (name, value) => Object.assign(outputs[task.id], { [name]: value });
        if (kind.case === undefined) {
          await at.host.write(manifestOf("kube-apiserver"), `- --encryption-provider-config=${ENCRYPTION_CONFIG}\n`);
          at.flagged = true;
          await this.restart(at);
        } else if (kind.case === "loadEncryptionKeys") await this.restart(at);
        else if (kind.case === "rewriteSecrets") {
          this.rewrittenWith = at.loaded.writeKey;
          this.stored = new Set([at.loaded.writeKey]);
        } else await handlers[kind.case].run(kind.value, { host: at.host, inputs, output });
        await this.writeAndRead();
      }
    }
  }

  async restart(at) {
    if (at.flagged) at.loaded = await activeKeyRing(at.host);
  }

  async writeAndRead() {
    for (const { loaded } of this.nodes) this.stored.add(loaded.writeKey);
    for (const key of this.stored) if (key) this.everUsed.add(key);
    for (const { host, loaded } of this.everUsed.size > 0 ? this.nodes : []) {
      for (const { keys } of [loaded, await activeKeyRing(host)]) {
        expect(Object.keys(keys)).toEqual(expect.arrayContaining([...this.everUsed]));
      }
    }
    if (this.rewrittenWith) expect(this.stored).not.toContain(undefined);
  }
}

it("has every API server read all that any wrote, wherever applies and rotations stop", async () => {
  const attempt = fc.record({
    command: fc.constantFrom("apply", "rotate"),
    primary: fc.nat(2),
    steps: fc.nat(21),
    reboots: fc.subarray([0, 1, 2]),
  });
  const property = fc.asyncProperty(fc.array(attempt, { minLength: 2, maxLength: 5 }), async (attempts) => {
    const cluster = new Cluster();
    for (const { command, primary, steps, reboots } of attempts) {
      await cluster.run(await cluster.tasks(command, primary), steps);
      for (const index of reboots) await cluster.restart(cluster.nodes[index]);
      await cluster.writeAndRead();
    }
    await cluster.run(await cluster.tasks("apply"));
    expect([...cluster.stored]).toEqual([Object.keys(cluster.nodes[0].loaded.keys).sort().at(-1)]);
    expect(await cluster.tasks("apply")).toEqual([]);
  });
  await fc.assert(property, { seed: 1, numRuns: 25 });
});

it("makes one key for a rotation, however often that is interrupted", async () => {
  const cluster = new Cluster();
  await cluster.run(await cluster.tasks("apply"));
  const [first] = cluster.stored;
  for (let steps = 1; cluster.rewrittenWith === first; steps++) await cluster.run(await cluster.tasks("rotate"), steps);
  for (const { loaded } of cluster.nodes) expect(Object.keys(loaded.keys).sort()).toEqual([first, ...cluster.stored]);
});

it("refuses a snapshot whose key the cluster lacks, also where two chunks share its name", async () => {
  const cluster = new Cluster();
  await cluster.run(await cluster.tasks("apply"));
  const path = join(tempDir("snapshot"), "etcd.db");
  const check = async (key) => {
    writeFileSync(path, "\0".repeat(65_536 - 30) + storedPrefix(key));
    return requireSnapshotKeys(path, await cluster.targets());
  };
  await expect(check(cluster.rewrittenWith)).resolves.toBeUndefined();
  await expect(check("key-20200101000000-0000000a")).rejects.toThrow("key-20200101000000-0000000a");
});
