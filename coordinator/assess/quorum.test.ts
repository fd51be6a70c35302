import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { quorumCheckSteps } from "../../compile/cluster/etcd.ts";
import { distributionOf } from "../../compile/core/plan.ts";
import { planFromDocument } from "../../compile/load.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { quorumRefusals } from "./step-refusals.ts";

const K3S = { distribution: "k3s", version: "v1.34.3+k3s1" };

/** `moves` are such as `leave a`. The members named in `down` cannot serve, or only at the first look if `slow`. */
async function verdict(names, down, moves, { kubernetes = {}, owing = "", slow = false } = {}) {
  const nodes = [..."abcdef"].map((name, at) => ({ name, address: `192.0.2.${at + 1}`, roles: ["control-plane"] }));
  const spec = { nodes, kubernetes: { version: "v1.34.3", network: { plugin: "bridge" }, ...kubernetes } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec });
  const factsOf = (own, ailing) => {
    const voters = [...names].map((name) => ({ name, healthy: !ailing.includes(name) }));
    const etcd = names.includes(own) ? (ailing.includes(own) ? { failure: "no leader" } : { voters }) : undefined;
    return create(FactsSchema, { host: {}, kubernetes: { etcd }, debt: owing.includes(own) ? {} : undefined });
  };
  const resolved = { addresses: new Map() };
  const targets = plan.spec.nodes.map((node) => ({ plan, node, facts: factsOf(node.name, down), resolved }));
  const distribution = distributionOf(plan);
  const tasks = moves.map((move) => {
    const [kind, name] = move.split(" ");
    const target = targets.find(({ node }) => node.name === name);
    const steps = {
      leave: () => distribution.forget(targets[0], target.node),
      join: () => distribution.join(target, targets[0]),
      restart: () => quorumCheckSteps(target),
      renew: () => distribution.renewCertificates(target),
    }[kind]();
    return { node: kind === "leave" ? "a" : name, steps };
  });
  const agent = async (_, { name }) => ({ getFacts: async () => ({ facts: factsOf(name, slow ? "" : down) }) });
  const problems = await quorumRefusals(tasks, targets, { agent, signal: new AbortController().signal });
  return problems.map(({ message }) => message).join();
}

it.each([
  ["abc", "c", ["leave b"], "etcd would have no quorum without b, as c cannot serve"],
  ["abc", "c", ["leave c", "leave b"], ""],
  ["abcde", "e", ["leave b"], ""],
  ["abcde", "e", ["leave b", "leave c", "leave d"], "etcd would have no quorum without d, as e cannot serve"],
  ["abc", "c", ["restart a"], "etcd would have no quorum while a restarts, as c cannot serve"],
  ["abc", "c", ["restart c"], ""],
  ["abcde", "e", ["restart a"], ""],
  ["ab", "", ["restart a", "leave b"], ""],
  ["abc", "c", ["join d"], "etcd takes no new member while c cannot serve"],
  ["abc", "c", ["leave c", "join c", "restart a"], ""],
  ["abc", "abc", ["leave b"], "etcd has no quorum, so b cannot leave"],
  ["abc", "abc", ["restart b"], ""],
])("with members %s, of which %j are down, %j", async (names, down, moves, refusal) => {
  expect(await verdict(names, down, moves)).toBe(refusal);
});

it("lets a retry go on that starts with the member that the last run left broken", async () => {
  expect(await verdict("abc", "b", ["restart b", "restart c"], { owing: "b" })).toBe("");
  expect(await verdict("abc", "b", ["restart b", "restart c"])).toContain("while c restarts");
});

it("does not refuse for a member that was only slow", async () => {
  expect(await verdict("abc", "c", ["leave b"], { slow: true })).toBe("");
});

it("refuses to renew certificates with a member down only where that stops etcd, as on k3s", async () => {
  expect(await verdict("abc", "c", ["renew a"], { kubernetes: K3S })).toContain("no quorum while a restarts");
  expect(await verdict("abc", "c", ["renew a"])).toBe("");
});
