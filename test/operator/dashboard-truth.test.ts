import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { nodeView } from "../../cli/ui/views.ts";
import { gistOf } from "../../coordinator/observe/node-status.ts";
import { startLink } from "../coordinator/link.ts";
import { eventually, runKkctl } from "../support/index.ts";
import { faintText, poll, shoot, startBrowser, startUi } from "./browser.ts";
import { startOperatorSite } from "./site.ts";

let site, browser, home, ui, page, coordinator, admin;

const visit = (address, of = page) => of.goto(`${new URL(of.url()).origin}/#/${address}`);
const textOf = (selector, of = page) => poll(async () => (await of.locator(selector).allInnerTexts()).join("\n"));
const lane = (node, of = page) => of.locator(".lane", { hasText: node }).first();
const cli = async (...args) => (await runKkctl(args, { home })).stdout;

async function startCoordinator() {
  coordinator = await site.anotherCoordinator({ listen: `127.0.0.1:${site.coordinator.port}` });
  ({ admin } = coordinator);
}

/** A rollout of "two" over "one", caught with n2 changed and all that it has said of that held up. */
async function midTask(name, rollout = {}) {
  const fleet = await site.anotherFleet(admin, name, 2);
  const [canary, node] = fleet.nodes;
  const link = await startLink(node);
  onTestFinished(link.close);
  const of = [canary, link];
  await admin.apply(fleet.plan("one", {}, { of }));
  link.holdWhen(() => canary.read() === "two");
  const id = await admin.start("apply", { plan: fleet.plan("two", { rollout }, { of }) });
  await eventually(() => link.read() === "two");
  return { node, link, id };
}

/** The agent goes away, and what it had said is lost. */
async function loseAgent({ node, link }) {
  const stopped = node.stop();
  link.cut();
  link.release();
  await stopped;
}

beforeAll(async () => {
  // Not standing, since that would repair the nodes that these tests leave unfinished.
  [site, browser] = await Promise.all([startOperatorSite(3, { standing: false }), startBrowser()]);
  ({ coordinator } = site);
  ({ admin } = coordinator);
  home = await site.homeOf("admin");
  ui = await startUi(home);
  page = await browser.open(ui.link);
  await admin.apply(site.fleet.plan("one"));
});

afterAll(async () => {
  ui?.child.kill("SIGKILL");
  await browser?.close();
  await site?.stop();
});

it("says of a run that was rolled back that its changes were put back", async () => {
  const { id } = await admin.apply(site.fleet.failingOn("n3", "two"));
  const effect = "3 nodes changed and put back, failed on n3";
  expect(await cli("runs", "show", id)).toContain(effect);
  await visit(`runs/${id}`);
  await textOf(".run-head").toContain(effect);
  await visit("runs");
  await textOf("tbody tr:first-child").toContain(effect);
});

it("does not call a run a success when a node failed within its budget", async () => {
  const { id, state } = await admin.apply(site.fleet.failingOn("n3", "three", { rollout: { maxFailures: 1 } }));
  expect(state).toBe("SUCCEEDED");
  await visit("runs");
  await textOf("tbody tr:first-child .badge").toBe("ended with failures");
  await shoot(page, "runs");
  await visit(`runs/${id}`);
  await textOf(".run-head .badge").toBe("ended with failures");
  const colourOf = (badge) => badge.evaluate((element) => getComputedStyle(element).color);
  expect(await colourOf(page.locator(".run-head .badge"))).not.toBe(await colourOf(lane("n1").locator(".badge")));
  expect(await page.locator(".log").innerText()).not.toContain("run succeeded");
  expect(await faintText(page)).toEqual([]);
});

it("shows what a node owes and a partial rollout in the words of status, and links to the run", async () => {
  const { id } = await admin.apply(site.fleet.failingOn("n3", "four", { rollout: { onFailure: "halt" } }));
  const status = await cli("status");
  await visit("");
  await textOf("main").toContain(/The rollout of prod .*/.exec(status)[0]);
  await page.getByRole("button", { name: "Unfinished" }).click();
  await textOf(".cell").toMatch(/^n3\nunfinished,.*$/);
  await page.locator(".cell").click();
  await textOf("aside").toContain(/it has not finished .*/.exec(status)[0]);
  await shoot(page, "unfinished");
  await page.locator("aside").getByRole("link", { name: id }).click();
  await page.getByRole("heading", { name: "Log of n3" }).waitFor();
});

it("gives the revision that is due to a node that a limit left out", async () => {
  const fleet = await site.anotherFleet(admin, "limited", 2);
  await admin.apply(fleet.plan("one"));
  await admin.apply(fleet.plan("two"), { limit: ["n1"] });
  await visit("nodes/limited%2Fn2");
  await textOf("aside").toContain("revision 1, due 2");
});

it.each([
  { liveRun: "a-run" },
  { owned: ["image:registry.k8s.io/pause:3.10"] },
  { kubernetes: { apiServerVersion: "v1.34.3" } },
  { kubernetes: { certificateExpiries: { "/etc/kubernetes/pki/apiserver.crt": 2_000_000_000_000n } } },
  { containerd: { runcVersion: "1.3.0" } },
])("is sent a node again when a fact that it shows has changed: %o", async (change) => {
  const [node] = await admin.nodes("prod");
  const before = { ...node, facts: { ...node.facts, kubernetes: {}, containerd: {} } };
  const after = { ...before, facts: { ...before.facts, ...change } };
  expect(nodeView(after)).not.toEqual(nodeView(before));
  expect(gistOf(after)).not.toBe(gistOf(before));
});

it("calls a lost result unknown, and takes the agent's word once it is back", async () => {
  const caught = await midTask("lost", { waitForAgent: "1s", onFailure: "halt" });
  await visit(`runs/${caught.id}`);
  await loseAgent(caught);
  await textOf(".run-head").toContain("result unknown on n2");
  expect(await lane("n2").locator(".badge").innerText()).toBe("unknown");
  await shoot(page, "unknown");

  await caught.node.start();
  await textOf(".run-head").not.toContain("unknown");
  expect(await lane("n2").locator(".badge").innerText()).not.toBe("unknown");
  await textOf(".run-head").toContain(/revision 2, (.*)\./.exec(await cli("runs", "show", caught.id))[1]);
});

it("says that a run is active and that its agent is away, also to a viewer", async () => {
  const caught = await midTask("away");
  const viewerUi = await startUi(await site.homeOf("viewer"));
  onTestFinished(() => void viewerUi.child.kill());
  const viewer = await browser.open(viewerUi.link);
  for (const of of [page, viewer]) await visit(`runs/${caught.id}`, of);
  await loseAgent(caught);
  for (const of of [page, viewer]) await poll(() => lane("n2", of).innerText()).toContain("the agent does not answer");
  await shoot(page, "away");
  await visit("nodes/away%2Fn2");
  await textOf("aside header").toContain("unreachable");
  expect(await page.locator("aside").innerText()).not.toContain("it is working on");
  await textOf("main").toContain(`Run ${caught.id} is running`);
  await page.getByRole("link", { name: "Follow the run" }).click();
  await textOf(".run-head").toContain(caught.id);

  await caught.node.start();
  await textOf(".run-head .badge", viewer).toBe("succeeded");
  expect(await lane("n2", viewer).innerText()).not.toContain("does not answer");
  await viewer.close();
});

it("keeps a click and a selection while a live run is drawn again", async () => {
  const { id, link } = await midTask("busy");
  await visit(`runs/${id}`);
  await textOf(".lane .badge").toContain("running");
  const redrawn = async () => textOf(".run-head").not.toBe(await page.locator(".run-head").innerText());
  await lane("n2").hover();
  await page.mouse.down();
  await redrawn();
  await page.mouse.up();
  await page.getByRole("heading", { name: "Log of n2" }).waitFor();

  const selected = () => page.evaluate(() => getSelection().toString());
  await page.locator(".run-head").getByText(id).selectText();
  await redrawn();
  expect(await selected()).toContain(id);
  await lane("n2").click();
  await page.locator(".log").getByText("run checking").selectText();
  link.release();
  await textOf(".run-head .badge").toBe("succeeded");
  expect(await selected()).toBe("run checking");
});

it("lists the changes of a task that its coordinator did not see to the end", async () => {
  const { id, link } = await midTask("resumed");
  await coordinator.close();
  link.cut();
  link.release();
  await startCoordinator();
  const { state, events } = await admin.follow(id);
  const heard = events.filter(({ kind }) => kind.case === "progress" && kind.value.node === "n2");
  expect([state, heard]).toEqual(["SUCCEEDED", []]);
  await visit(`runs/${id}`);
  await lane("n2").click();
  await textOf(".steps").toContain("update /etc/site.conf");
  expect(await page.locator(".timeline").innerText()).not.toContain("nothing to change");
});

it("stops saying that it is live while kkctl is suspended", async () => {
  await visit("");
  await textOf("[role=status]").toBe("live");
  ui.child.kill("SIGSTOP");
  onTestFinished(() => void ui.child.kill("SIGCONT"));
  await textOf("[role=alert]").toMatch(/may be out of date.*\d\d:\d\d:\d\d/s);
  expect(await page.getByRole("status").innerText()).not.toBe("live");
  await shoot(page, "stale");
  ui.child.kill("SIGCONT");
  await textOf("[role=status]").toBe("live");
  expect(await page.getByRole("alert").count()).toBe(0);
});

it("claims nothing of the fleet while it has not heard from the coordinator", async () => {
  await visit("");
  await coordinator.close();
  await page.reload();
  await textOf("[role=alert]").toContain("does not answer");
  expect(await page.locator("main").innerText()).not.toMatch(/\b0\b|Nothing|None|No node/);
  await shoot(page, "down");
  await startCoordinator();
  await textOf("[role=status]").toBe("live");
  expect(await page.locator(".cell").count()).toBe((await admin.nodes("")).length);
});
