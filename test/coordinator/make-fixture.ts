// Writes this release's JetStream records for later ones to open.
import { mkdirSync, writeFileSync } from "node:fs";
import { PRODUCT_VERSION } from "../../shared/product.ts";
import { eventually } from "../support/index.ts";
import { dumpJetStream } from "./dump.ts";
import { startLink } from "./link.ts";
import { startSite } from "./site.ts";

const site = await startSite();
const coordinator = await site.coordinator();
const { admin } = coordinator;
const fleet = await site.fleet(admin, "fixture", 2);
const link = await startLink(fleet.nodes[1]);
const plan = (content) => fleet.plan(content, {}, { of: [fleet.nodes[0], link] });
await admin.apply(plan("one"));
await admin.apply(fleet.failingOn("n2", "bad"));
await admin.nodes("fixture");
// The last run is left with a task in flight.
link.holdWhen(() => link.read() === "three");
await admin.start("apply", { plan: plan("three") });
await eventually(() => link.read() === "three");
await coordinator.close();

const folder = new URL(`../fixtures/coordinator-${PRODUCT_VERSION}/`, import.meta.url);
const fixture = { stateKey: site.stateKey.toString("base64"), messages: await dumpJetStream(site.nats.options) };
mkdirSync(folder, { recursive: true });
writeFileSync(new URL("jetstream.json", folder), `${JSON.stringify(fixture, null, 1)}\n`);
link.close();
await site.stop();
