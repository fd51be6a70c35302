import { expect, test } from "vitest";
import { planFromDocument } from "../../../load.ts";
import { plannedAddons } from "../../planned.ts";

const cp = { name: "cp", address: "192.0.2.1", roles: ["control-plane"] };
const worker = (n) => ({ name: `w${n}`, address: `192.0.2.${n}`, internalAddress: `10.0.0.${n}`, roles: ["worker"] });

function valuesOf(nodes, network = {}) {
  const kubernetes = { version: "v1.34.3", network: { plugin: "flannel", ...network } };
  const plan = planFromDocument({
    metadata: { name: "p" },
    spec: { nodes, kubernetes, images: { registry: "r.test" } },
  });
  return JSON.parse(plannedAddons(plan)[0].chart.values(plan, plan.spec.images)[0]).flannel;
}

test("Flannel's chart is pointed at the internal network, in words that a new worker does not change", () => {
  const nodes = [{ ...cp, internalAddress: "10.0.0.1" }, worker(2)];
  expect(valuesOf(nodes).args).toEqual([
    ...["--ip-masq", "--kube-subnet-mgr", "--iface=10.0.0.1", "--iface-can-reach=10.0.0.1"],
  ]);
  expect(valuesOf([...nodes, worker(3)])).toEqual(valuesOf(nodes));
  expect(valuesOf(nodes, { values: { flannel: { args: ["--iface=eth1"] } } }).args).toEqual(["--iface=eth1"]);
});

test("a plan with no internal address keeps the chart's own arguments", () => {
  expect(valuesOf([cp])).not.toHaveProperty("args");
});

test("the CNI plugin's image is named where each version of the chart reads it", () => {
  const image = { repository: "r.test/flannel-io/flannel-cni-plugin" };
  expect(valuesOf([cp], { version: "v0.28.2" })).toEqual({ image: expect.anything(), image_cni: image });
  expect(valuesOf([cp], { version: "v0.28.3" })).toMatchObject({ flannel_cni: { image } });
});
