import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, onTestFailed, test } from "vitest";
import { drawsOf, seedsOf } from "../faults/script.ts";
import {
  createLab,
  describeLab,
  eventually,
  LabCluster,
  spawnKkctl,
  startRegistry,
  VERSIONS,
} from "../support/index.ts";
import { actAsFirmware } from "../support/reboots.ts";

const WORKERS = ["w1", "w2"];
const KINDS = ["drain", "drain", "uncordon", "cordon by hand", "apply", "reboot", "rotate", "backup"];
const UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed";
const env = { KKCTL_PASSPHRASE: "a long enough passphrase" };

/** Each kind of action, in the order and on the nodes that a seed decides. */
function actionsOf(seed) {
  const below = drawsOf(seed);
  const kinds = [...KINDS];
  return KINDS.map(() => ({
    kind: kinds.splice(below(kinds.length), 1)[0],
    node: WORKERS[below(WORKERS.length)],
    killAfterMs: below(3) === 0 ? below(1500) : undefined,
  }));
}

describeLab("random sequences of an operator's work on a cluster", () => {
  let lab, cluster, firmware, folder;
  /** Why each worker should be cordoned. */
  const cordons = { w1: "none", w2: "none" };
  let revision = 0;

  async function kkctl(args, killAfterMs?) {
    const { child } = await spawnKkctl([...args, "-o", "json"], { lab, env, timeout: 10 * 60_000 });
    if (killAfterMs !== undefined) {
      await new Promise((resolve) => child.stderr.on("data", (data) => /Started run/.test(data) && resolve(undefined)));
      await sleep(killAfterMs);
      process.kill(JSON.parse(readFileSync(join(lab.dir, "kkctl-home/embedded/serving.json"))).pid, "SIGKILL");
    }
    const { exitCode, stdout, stderr } = await child;
    expect(exitCode, stderr).toBe(0);
    return JSON.parse(stdout);
  }

  const ACTIONS = {
    async drain({ node, killAfterMs }) {
      await kkctl(["drain", node], killAfterMs);
      cordons[node] = "drained";
      const owners = "-o=jsonpath={.items[*].metadata.ownerReferences[0].kind}";
      expect(
        await cluster.kubectl(["get", "pods", "-A", `--field-selector=spec.nodeName=${node},${UNFINISHED}`, owners]),
      ).toBe("DaemonSet");
    },
    async uncordon({ node }) {
      await kkctl(["uncordon", node]);
      cordons[node] = "none";
    },
    async "cordon by hand"({ node }) {
      await cluster.kubectl(["cordon", node]);
      if (cordons[node] === "none") cordons[node] = "by-hand";
    },
    async apply({ killAfterMs }) {
      const nodes = Object.fromEntries(WORKERS.map((name) => [name, { labels: { revision: `${++revision}` } }]));
      await kkctl(["apply", await cluster.planFile({ nodes })], killAfterMs);
    },
    async reboot({ node, killAfterMs }) {
      firmware.log.length = 0;
      await kkctl(["reboot", node], killAfterMs);
      await eventually(() => expect(firmware.log).toEqual([`${node} down`, `${node} up`]));
    },
    rotate: ({ killAfterMs }) => kkctl(["encryption", "rotate"], killAfterMs),
    async backup({ killAfterMs }) {
      const file = join(folder, "lab.backup");
      await kkctl(["backup", "--out", file], killAfterMs);
      const { taken } = await kkctl(["restore", file, "--print-plan"]);
      expect(Date.now() - Date.parse(taken)).toBeLessThan(120_000);
    },
  };

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    const hosts = [];
    for (const name of ["cp1", ...WORKERS]) hosts.push(await lab.up(name, { variant: "containerd" }));
    const spec = { kubernetes: { encryption: { enabled: true } } };
    cluster = new LabCluster(lab, { hosts, kubernetes: true, registry, spec });
    await cluster.apply();
    await cluster.kubectl(["create", "secret", "generic", "db", "--from-literal=password=hunter2"]);
    [firmware, folder] = [actAsFirmware(hosts), await lab.tempDir()];
  });

  afterAll(async () => {
    await firmware?.stop();
    await lab?.destroy();
  });

  test.each(seedsOf(process.env.SEEDS ?? "1-2"))("seed %i", async (seed) => {
    const done = [];
    onTestFailed(() =>
      console.error(`${done.join("\n")}\nReplay: SEEDS=${seed} npm run test:extended -- cluster-model`),
    );
    for (const action of actionsOf(seed)) {
      done.push(JSON.stringify(action));
      await ACTIONS[action.kind](action);
      const cordoned = await cluster.kubectl(["get", "nodes", "--field-selector=spec.unschedulable=true", "-o=name"]);
      const wanted = WORKERS.filter((name) => cordons[name] !== "none");
      expect(cordoned, "only an uncordon lifts a cordon, and no run leaves one").toBe(
        wanted.map((name) => `node/${name}`).join("\n"),
      );
      const { nodes } = await kkctl(["status"]);
      expect(Object.fromEntries(nodes.map(({ name, cordon }) => [name, cordon]))).toEqual({ cp1: "none", ...cordons });
      expect(await cluster.kubectl(["get", "secret", "db", "-o=jsonpath={.data.password}"])).toBe(btoa("hunter2"));
    }
  });
});
