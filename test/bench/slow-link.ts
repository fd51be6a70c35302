// A delay between 10.99.0.1 and the hosts, for kernels that have no netem. All of it is in the lab's own namespace.
import assert from "node:assert/strict";
import { findOnPath } from "../lab/shell.ts";
import { eventually } from "../support/index.ts";
import { seconds } from "./measure.ts";

const PACKAGES = { wirefilter: "vde-wirefilter", dpipe: "vdeplug", vde_plug: "vdeplug" };

/** The operator's, from host.sh. It moves with the address, so the hosts need not look it up again. */
const MAC = "02:99:00:00:00:01";
const SPARE_MAC = "02:99:00:00:01:01";
const CLOSED_PORT = 9;

export const missingPackages = () => [
  ...new Set(Object.entries(PACKAGES).flatMap(([program, name]) => (findOnPath(program) ? [] : name))),
];

/** In milliseconds. A refused connection takes one round trip, and no program on the host has a part in it. */
export async function roundTripTo(lab, { address }) {
  const refused = () => assert.rejects(lab.dial(address, CLOSED_PORT), { code: "ECONNREFUSED" });
  await refused(); // this one may wait for ARP too
  return 1000 * (await seconds(refused));
}

/**
 * Runs `work` with the operator's address on the tap `near`, which reaches the bridge through wirefilter and the tap
 * `far`. Open connections outlive the move there and back.
 */
export async function overSlowLink(lab, roundTrip, work) {
  const ip = (...lines) => lab.exec(["ip", "-force", "-batch", "-"], { input: lines.join("\n") });
  const address = `${lab.address}/24`;
  const isPlugged = async (tap) => (await ip(`link show ${tap}`)).stdout.includes("LOWER_UP");

  await ip("tuntap add near mode tap", "tuntap add far mode tap");
  const wire = lab.spawn(`dpipe vde_plug tap://near = wirefilter -d ${roundTrip / 2} = vde_plug tap://far`.split(" "));
  try {
    // With ARP on, the bridge would still answer for the address, and the hosts' packets would skip the wire.
    await ip(`link set br0 address ${SPARE_MAC} arp off`, `link set near address ${MAC} up`);
    await ip("link set far master br0 up", `addr add ${address} dev near`, `addr del ${address} dev br0`);
    await eventually(async () => (await isPlugged("near")) && isPlugged("far"), { timeout: 10_000 });
    return await work();
  } finally {
    wire.kill();
    await wire;
    await ip(`link set br0 address ${MAC} arp on`, `addr replace ${address} dev br0`, "link del near", "link del far");
  }
}
