import { rmSync } from "node:fs";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { afterAll, beforeAll, beforeEach, expect, it, onTestFinished } from "vitest";
import { enrol } from "../coordinator/site.ts";
import { kkctlEnv } from "../support/kkctl.ts";
import { faintText, NARROW, poll, shoot, startBrowser, startUi, WIDE } from "./browser.ts";
import { put, startOperatorSite } from "./site.ts";

const nameOf = (number) => `prod-eu-west-worker-${String(number).padStart(2, "0")}`;

let site, browser, home, ui, page, failedRun;

const visit = (address) => page.goto(`${ui.origin}/#/${address}`);
const cell = (number) => page.locator(".cell", { hasText: nameOf(number) });
const clipped = (selector) =>
  page
    .locator(selector)
    .evaluateAll((all) => all.filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.textContent));

/** Eleven nodes: the first is well, the second has lost its file, the third is off, and the rest have an extra line. */
beforeAll(async () => {
  [site, browser] = await Promise.all([startOperatorSite(11), startBrowser()]);
  const { admin } = site.coordinator;
  const { fleet } = site;
  await Promise.all(
    fleet.nodes.map(async (node, index) => {
      await node.stop();
      node.name = nameOf(index + 1);
      await enrol(admin, "prod", node.name, node.root);
      await node.start();
    }),
  );
  const nodes = fleet.nodes.map(({ name, port }, index) => {
    return { name, address: "127.0.0.1", agentPort: port, labels: { zone: "ab"[index % 2] } };
  });
  await admin.apply(fleet.plan("planned\n", { nodes }));
  failedRun = await admin.apply(fleet.failingOn(nameOf(2), "other\n", { nodes }));
  rmSync(fleet.nodes[1].path());
  await fleet.nodes[2].stop();
  for (const node of fleet.nodes.slice(3)) put(node.path(), "planned\nadded by hand\n");
  home = await site.homeOf("admin");
  ui = await startUi(home);
  page = await browser.open(ui.link);
  await page.getByRole("button", { name: /Drifted\s*9/ }).waitFor({ timeout: 60_000 });
  await page.getByRole("button", { name: /Unreachable\s*1/ }).waitFor({ timeout: 60_000 });
});

beforeEach(async () => {
  await page.setViewportSize(WIDE);
  await visit("");
  await page.reload();
  await cell(1).waitFor();
});

afterAll(async () => {
  ui?.child.kill();
  await browser?.close();
  await site?.stop();
});

it("keeps the filter, the state, the grouping and the chosen node in its address", async () => {
  await page.getByRole("searchbox").fill("worker-1");
  await page.getByRole("button", { name: "Drifted" }).click();
  await page.getByLabel("Group by").selectOption("label zone");
  await cell(10).click();
  await page.reload();
  await page.getByRole("heading", { name: nameOf(10) }).waitFor();
  await page.keyboard.press("Escape");
  await page.getByText("Needs attention").waitFor();
  expect(await page.getByRole("searchbox").inputValue()).toBe("worker-1");
  expect(await page.getByRole("button", { pressed: true }).innerText()).toContain("Drifted");
  expect(await page.getByRole("group", { name: "zone=b" }).locator("b").allInnerTexts()).toEqual([nameOf(10)]);

  await visit(`runs/${failedRun.id}`);
  await page.locator(".lane", { hasText: "failed" }).click();
  await page.getByRole("searchbox").fill("site.conf");
  await page.reload();
  await page.getByRole("heading", { name: `Log of ${nameOf(2)}` }).waitFor();
  expect(await page.getByRole("searchbox").inputValue()).toBe("site.conf");
});

it("says so when an address names nothing", async () => {
  await visit("nodes/demo%2");
  await page.reload();
  await page.getByText("There is no node named demo%2").waitFor();
  expect(await page.locator(".cell").count()).toBe(11);
  await visit("runs/none");
  await poll(() => page.locator("main").innerText()).toMatch(/no run.* none/);
  expect(await page.locator("main").innerText()).not.toContain("No tasks");
});

it("offers Enter only on a terminal, and opens a deep link once the browser has signed in", async () => {
  const refused = await browser.open(ui.link);
  await poll(() => refused.getByRole("alert").innerText()).toMatch(/link has been used.*Start kkctl ui again/);
  expect(await refused.getByRole("alert").innerText()).not.toContain("Enter");

  const env = await kkctlEnv({ home });
  const terminal = execa("script", ["-qfc", "node dist/kkctl.mjs ui --no-open", "/dev/null"], { env, reject: false });
  onTestFinished(async () => {
    terminal.stdin.write("\x03");
    await terminal;
  });
  const links = [];
  createInterface({ input: terminal.stdout }).on("line", (line) => links.push(...(line.match(/http:\S+/) ?? [])));
  await poll(() => links.length).toBe(1);
  await refused.goto(`${new URL(links[0]).origin}/#/runs/${failedRun.id}`);
  await poll(() => refused.getByRole("alert").innerText()).toContain("Press Enter");
  terminal.stdin.write("\n");
  await poll(() => links.length).toBe(2);
  const tab = await refused.context().newPage();
  await tab.goto(links[1]);
  for (const of of [tab, refused]) await of.locator(".run-head").getByText(failedRun.id).waitFor();
  await refused.context().close();
});

it.each([WIDE, NARROW])("shows long names in full in a window $width px wide", async (size) => {
  await page.setViewportSize(size);
  expect(await clipped(".cell *, .entry b")).toEqual([]);
  await shoot(page, `names-${size.width}`);
  await visit(`runs/${failedRun.id}`);
  await page.locator(".lane", { hasText: "failed" }).click();
  await page.locator(".steps").first().waitFor();
  expect(await clipped(".lane b")).toEqual([]);
  await shoot(page, `lanes-${size.width}`);
});

it("fits a narrow window", async () => {
  await page.setViewportSize(NARROW);
  const widthOf = async (locator) => (await locator.boundingBox()).width;
  expect.soft(await widthOf(page.getByRole("searchbox"))).toBeGreaterThan(250);
  await cell(11).click();
  const { y } = await page.getByRole("heading", { name: nameOf(11) }).boundingBox();
  expect.soft(y >= 0 && y < NARROW.height / 2, `the node opens at ${y}`).toBe(true);
  await shoot(page, "narrow-node");
  await page.getByRole("link", { name: "Close" }).click();
  await poll(() => page.locator(":focus").innerText()).toContain(nameOf(11));

  await visit("runs");
  await page.locator("tbody tr").first().waitFor();
  expect.soft(await clipped("html, .card")).toEqual([]);
  await shoot(page, "narrow-runs");
  await visit(`runs/${failedRun.id}`);
  const line = page.locator(".log span", { hasText: "change failed" });
  expect.soft(await widthOf(line)).toBeGreaterThan(250);
  expect.soft(await clipped("html, .card")).toEqual([]);
  await line.scrollIntoViewIfNeeded();
  await shoot(page, "narrow-log");
});

it("lists every node in trouble with its plan", async () => {
  const listed = page.locator("section", { hasText: "Needs attention" }).getByRole("link");
  await page.getByRole("button", { name: "Show all 10" }).click();
  await poll(() => listed.count()).toBe(10);
  expect(await listed.first().innerText()).toContain(`prod/${nameOf(3)}`);
});

it("links a node to its runs, and a run to its nodes", async () => {
  await cell(2).click();
  await page.getByRole("heading", { name: nameOf(2) }).waitFor();
  await page.locator("aside").getByRole("link", { name: "rolled back" }).click();
  await page.getByRole("heading", { name: `Log of ${nameOf(2)}` }).waitFor();
  await page
    .locator(".problem")
    .getByRole("link", { name: nameOf(2) })
    .click();
  await page
    .locator("aside")
    .getByRole("heading", { name: nameOf(2) })
    .waitFor();
});

it("says which way drift reads", async () => {
  const drift = page.locator("aside section", { hasText: "Drift" });
  await cell(4).click();
  await poll(() => drift.innerText()).toMatch(/- is on the node, and should not be.*-added by hand/s);
  expect(await drift.locator(".diff .removed").allInnerTexts()).toEqual(["-added by hand"]);
  await shoot(page, "drift");
  await cell(2).click();
  await poll(() => drift.innerText()).toMatch(/\+ is missing from the node.*To repair: create \/etc\/site.conf/s);
});

it.each(["light", "dark"])("has enough contrast in the %s theme", async (colorScheme) => {
  await page.emulateMedia({ colorScheme });
  const views = {
    "": ".entry",
    [`nodes/prod%2F${nameOf(3)}`]: "aside .problem",
    [`nodes/prod%2F${nameOf(4)}`]: ".diff",
    runs: "tbody",
    [`runs/${failedRun.id}`]: ".causes .problem",
  };
  for (const [address, shown] of Object.entries(views)) {
    await visit(address);
    await page.locator(shown).first().waitFor();
    expect.soft(await faintText(page), address).toEqual([]);
  }
});
