import { once } from "node:events";
import { get } from "node:http";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { serveDashboard } from "../../cli/ui/server.ts";
import { poll, shoot, startBrowser, startUi } from "./browser.ts";
import { put, startOperatorSite } from "./site.ts";

const MARKUP = '<img src="/icon.svg" id="from-node">';
const SIZE = process.env.SCREENSHOTS ? 36 : 9;
const CONTENT = "server ntp-a.example.com iburst\nmakestep 1 3\n";

let site, browser, ui, link, page, spec;
const complaints = [];
const requested = [];

const cell = (name) => page.locator(`.cell[data-key="prod/${name}"]`);
const focused = () => page.locator(":focus").getAttribute("data-key");

beforeAll(async () => {
  [site, browser] = await Promise.all([startOperatorSite(SIZE), startBrowser()]);
  const nodes = site.fleet.nodes.map(({ name, port }, index) => {
    return { name, address: "127.0.0.1", agentPort: port, labels: { zone: "abc"[index % 3] } };
  });
  spec = { nodes, rollout: { batch: "50%" } };
  ({ child: ui, link } = await startUi(await site.homeOf("admin")));
  page = await browser.open("about:blank");
  page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("request", (request) => requested.push(request.url()));
  await page.goto(link);
});

afterAll(async () => {
  ui?.kill();
  await browser?.close();
  await site?.stop();
});

it("shows a plan's nodes as soon as it is applied", async () => {
  await page.getByText("No plan has been applied yet.").waitFor();
  expect(page.url()).not.toContain("key=");
  expect((await site.coordinator.admin.apply(site.fleet.plan(CONTENT, spec))).state).toBe("SUCCEEDED");
  await poll(() => page.locator('.cell[data-state="ok"]').count()).toBe(SIZE);
});

it("shows a run by waves, with the cause of its failure first", async () => {
  await page.getByRole("link", { name: "Runs" }).click();
  const run = await site.coordinator.admin.apply(site.fleet.failingOn("n4", "server ntp-b.example.com\n", spec));
  expect(run.state).toBe("ROLLED_BACK");
  await page.locator("tbody tr", { hasText: "rolled back" }).getByRole("link").click();
  await page.locator(".run-head").getByText("rolled back").waitFor();

  const cause = page.locator(".problem").first();
  expect(await cause.innerText()).toMatch(/on n4.*file:\/etc\/link\/below/s);
  expect((await cause.boundingBox()).y).toBeLessThan((await page.locator(".timeline").boundingBox()).y);
  expect(await page.locator(".wave").count()).toBeGreaterThanOrEqual(3);
  const failed = page.locator(".lane", { hasText: "failed" });
  await failed.press("Enter");
  await page.getByRole("heading", { name: "Log of n4" }).waitFor();
  expect(await page.locator(".steps").first().innerText()).toContain("/etc/site.conf");
  expect(new Set(await page.locator(".log b").allInnerTexts())).toEqual(new Set(["n4"]));
  expect(await focused()).toMatch(/ n4$/);
  await shoot(page, "run");
});

it("colours drift and silence as they happen, and keeps a node's text as text", async () => {
  await page.getByRole("link", { name: "Fleet" }).click();
  put(site.fleet.nodes[1].path(), `${MARKUP}\n`);
  put(site.fleet.nodes[7].path(), "server pool.ntp.org\nmakestep 1 3\n");
  await site.fleet.nodes[5].stop();
  await poll(() => cell("n2").getAttribute("data-state")).toBe("drifted");
  await poll(() => cell("n8").getAttribute("data-state")).toBe("drifted");
  await poll(() => cell("n6").getAttribute("data-state")).toBe("unreachable");
  await page.getByLabel("Group by").selectOption("label zone");
  await page.getByRole("group", { name: "zone=b" }).waitFor();
  await shoot(page, "fleet");
  await cell("n8").click();
  await shoot(page, "node");

  await cell("n2").click();
  await poll(() => page.locator(".diff").innerText()).toContain(MARKUP);
  expect(await page.locator("#from-node").count()).toBe(0);
  expect(await page.locator("aside").innerText()).toMatch(/Address\s+127\.0\.0\.1/);
});

it("is usable by keyboard alone, in light and dark", async () => {
  await page.keyboard.press("Escape");
  await page.getByText("Needs attention").waitFor();
  await page.keyboard.press("/");
  for (const key of ["Tab", "Tab", "Home", "ArrowRight", "ArrowDown"]) await page.keyboard.press(key);
  const key = await focused();
  expect(key).toBe(SIZE === 9 ? "prod/n5" : "prod/n22");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: key.split("/")[1] }).waitFor();
  expect(await focused()).toBe(key);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  expect(await background()).not.toBe(light);
  await page.getByRole("button", { name: "Light / dark" }).press("Enter");
  expect(await background()).toBe(light);
});

it("loads nothing from elsewhere, and breaks no rule of its policy", async () => {
  expect(complaints).toEqual([]);
  expect(new Set(requested.map((url) => new URL(url).origin))).toEqual(new Set([new URL(link).origin]));
  await expect(page.evaluate(() => Object.assign(document.body, { innerHTML: "<p>" }))).rejects.toThrow(/TrustedHTML/);
});

it("admits a link once, under its own host name only", async () => {
  await page.reload();
  await cell("n1").waitFor();
  const second = await browser.open(link);
  await second.getByText("This link has been used").waitFor();
  expect(await second.locator(".cell").count()).toBe(0);

  const { origin } = new URL(link);
  const authorization = `Bearer ${await page.evaluate(() => localStorage.getItem("kkctl-session"))}`;
  const statusOf = async (headers, method = "GET") => {
    const [response] = await once(get(`${origin}/api/fleet`, { headers, method }), "response");
    response.destroy();
    return response.statusCode;
  };
  expect(await statusOf({ authorization })).toBe(200);
  expect(await statusOf({})).toBe(401);
  expect(await statusOf({ authorization, host: "dashboard.example.test" })).toBe(403);
  expect(await statusOf({ authorization, origin: "http://other.example.test" })).toBe(403);
  expect(await statusOf({ authorization }, "DELETE")).toBe(405);
});

it("shows 1,000 nodes on one screen, and a node's images", async () => {
  // The statuses of the real nodes, repeated under other names, and with images, which a confined agent cannot have.
  const { admin } = site.coordinator;
  const real = await admin.nodes("prod");
  const nodes = Array.from({ length: 1000 }, (_, index) => {
    const like = real[index % 97 === 40 ? 7 : index % 331 === 200 ? 5 : 0];
    return { ...like, name: `w${index + 1}`, facts: { ...like.facts, owned: ["image:registry.k8s.io/pause:3.10"] } };
  });
  async function* watchStatus(_request, { signal }) {
    yield { nodes, gone: [], plans: [] };
    await once(signal, "abort");
  }
  const dashboard = await serveDashboard({
    port: 0,
    connect: (work) => work({ ...admin, watchStatus }),
    linkRemedy: "",
  });
  onTestFinished(() => dashboard.close());
  const large = await browser.open(dashboard.newLink());
  await poll(() => large.locator(".cell").count()).toBe(1000);
  const last = await large.locator(".cell").last().boundingBox();
  expect(last.y + last.height).toBeLessThan(760);
  expect(last.width).toBeGreaterThanOrEqual(16);
  await shoot(large, "thousand");

  await large.getByRole("button", { name: "Drifted" }).click();
  await poll(() => large.locator(".cell").count()).toBe(10);
  await large.getByRole("searchbox").fill("w138");
  await poll(() => large.locator(".cell").count()).toBe(1);
  await large.locator(".cell").click();
  await large.locator(".images").getByText("registry.k8s.io/pause:3.10").waitFor();
});

it("says so when kkctl stops, which it does cleanly", async () => {
  ui.kill("SIGINT");
  expect((await ui).exitCode).toBe(0);
  await page.getByText("This view may be out of date").waitFor();
});
