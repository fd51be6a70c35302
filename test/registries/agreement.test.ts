import fc from "fast-check";
import pLimit from "p-limit";
import { afterAll, beforeAll, expect, it } from "vitest";
import { pullImage } from "../../agent/system/cri/client.ts";
import { planFromDocument } from "../../compile/load.ts";
import { containerdSteps } from "../../compile/runtimes/containerd/steps.ts";
import { askNodes } from "../../coordinator/assess/proof/ask.ts";
import { describeLab } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";
import { criOf, useRuntimes } from "./fixture.ts";
import { GATES, HOSTS, QUIRKS, STAGES, startUnrulyRegistry } from "./unruly-registry.ts";

const FIRST_SEED = Number(process.env.SEED ?? 1);
const SEEDS = Array.from({ length: Number(process.env.SEEDS ?? 2) }, (_, index) => FIRST_SEED + index);
const IMAGES_PER_SEED = 30;

const oneOf = (table) => fc.constantFrom(...Object.keys(table));
const seldom = (usual, other) => fc.oneof({ arbitrary: fc.constant(usual), weight: 2 }, other);
const conduct = fc.record({
  gate: fc.oneof(fc.constantFrom("open", "token"), seldom("open", oneOf(GATES)), oneOf(GATES)),
  quirk: oneOf(QUIRKS),
  stages: fc.oneof(fc.constant(STAGES), fc.subarray(STAGES, { minLength: 1, maxLength: 2 })),
});
const cases = fc.record({
  hosts: fc.record({ "first.test": conduct, "second.test": seldom({}, conduct) }),
  shape: fc.record({ index: fc.boolean(), layerBytes: fc.constantFrom(100, 300_000) }),
  byDigest: seldom(false, fc.boolean()),
});

describeLab("the proof, against containerd's own pulls from registries that misbehave", () => {
  const site = useRuntimes(["v17", "v2"]);
  const agents = {};
  const tally = { pulled: 0, failed: 0, exposed: 0, rehearsed: 0 };
  let registry;

  beforeAll(async () => {
    registry = await startUnrulyRegistry(site.lab);
    for (const host of site.hosts) {
      await host.exec(`echo '${site.lab.address} ${HOSTS.join(" ")}' >> /etc/hosts`);
      agents[host.name] = await startLabAgent(site.lab, host);
    }
  });
  afterAll(() => {
    for (const agent of Object.values(agents)) agent.close();
    console.log(JSON.stringify(tally));
  });

  /** By node and image, what the proof says. Without `rehearse` it is as on a node that has no containerd yet. */
  async function prove(targets, rehearse) {
    const agent = async (_, { name }) => ({
      probeRegistries: (request, options) =>
        agents[name].client.probeRegistries(
          { ...request, probes: request.probes.map((probe) => ({ ...probe, rehearse: rehearse && probe.rehearse })) },
          options,
        ),
    });
    const proven = await askNodes(targets, { agent, signal: AbortSignal.timeout(280_000) });
    expect(proven.flatMap(({ problems }) => problems)).toEqual([]);
    return proven.map(({ answers }) => new Map(answers.map(({ question, result }) => [question.probe.image, result])));
  }

  // With a login in its configuration, containerd 2.1 pulls by other code than without.
  it.each(SEEDS)("agrees for seed %i", async (seed) => {
    const images = await Promise.all(
      fc.sample(cases, { seed, numRuns: IMAGES_PER_SEED, unbiased: true }).map(async (drawn, index) => {
        const repository = `s${seed}-${index}`;
        const digest = await registry.add(repository, drawn.hosts, drawn.shape);
        return { drawn, repository, ref: `app.test/${repository}${drawn.byDigest ? `@${digest}` : ":1"}` };
      }),
    );
    const nodes = site.names.map((name) => ({ name, address: name }));
    const prepull = images.map(({ ref }) => ref);
    const spec = { nodes, containerd: {}, ...registry.fields({ secure: seed % 2 === 0 }), images: { prepull } };
    const plan = planFromDocument({ metadata: { name: "p" }, spec });
    const resolved = { addresses: new Map(), podSubnets: new Map(), blobs: new Map() };
    const targets = await Promise.all(
      plan.spec.nodes.map(async (node) => {
        const target = { plan, node, resolved, facts: (await agents[node.name].client.getFacts({})).facts };
        await site.hosts[site.names.indexOf(node.name)].exec("systemctl reset-failed containerd");
        await agents[node.name].apply(containerdSteps(target));
        return target;
      }),
    );

    registry.strays.length = 0;
    const proofs = { imitated: await prove(targets, false), rehearsed: await prove(targets, true) };
    expect(registry.strays).toEqual([]);

    const disagreements = [];
    for (const [at, host] of site.hosts.entries()) {
      await pLimit(4).map(images, async ({ drawn, repository, ref }) => {
        const failure = await pullImage(ref, criOf(host)).catch(({ message }) => message);
        const strayed = registry.strays.some((one) => one.repository === repository && one.from.endsWith(host.address));
        for (const [how, proof] of Object.entries(proofs)) {
          const { attempts, rehearsedBy } = proof[at].get(ref);
          const { cause } = attempts.at(-1);
          // The proof refuses a pull that gives the login away, also if the pull would work.
          const exposed = cause === "registry-login-exposed";
          if (exposed !== strayed || (!exposed && (cause === "") !== (failure === undefined)))
            disagreements.push(JSON.stringify({ on: host.name, how, drawn, attempts, failure, strayed }));
          if (rehearsedBy) tally.rehearsed++;
        }
        tally[strayed ? "exposed" : failure ? "failed" : "pulled"]++;
      });
    }
    expect(disagreements).toEqual([]);
  });

  it("has met pulls that work, pulls that fail, and rehearsals", () => {
    for (const count of [tally.pulled, tally.failed, tally.rehearsed]) expect(count).toBeGreaterThan(3 * SEEDS.length);
  });
});
