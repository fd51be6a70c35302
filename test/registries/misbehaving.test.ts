import { beforeAll, beforeEach, expect, it } from "vitest";
import { describeLab, runKkctl } from "../support/index.ts";
import { containerdPid, imagesOf, useRuntimes } from "./fixture.ts";
import { startUnrulyRegistry } from "./unruly-registry.ts";

describeLab("mirrors that misbehave", () => {
  const site = useRuntimes(["v17", "v2"]);
  let registry;

  beforeAll(async () => {
    registry = await startUnrulyRegistry(site.lab);
    await registry.add("good");
    await site.mustApply({});
  });
  beforeEach(() => {
    delete registry.whole["first.test"];
  });

  const snapshot = () =>
    Promise.all(
      site.hosts.map(async (host) => [
        await containerdPid(host),
        await imagesOf(host),
        await host.output(
          "{ find /etc /usr/local /opt/containerd /run/nri -printf '%p %m %s %C@\\n' 2>&1 || true; } | sort | cksum",
        ),
        await host.output("ls -A /var/lib/containerd /run /run/kk-agent; grep -lx containerd /proc/*/comm | wc -l"),
      ]),
    );
  const pulling = (name, options) => ({ ...registry.fields(options), images: { prepull: [`app.test/${name}:1`] } });
  const errorsOf = ({ problems }) => problems.filter(({ severity }) => severity === "error");
  const namingFirst = (code) => [{ code, nodes: site.names, message: expect.stringMatching(/^the mirror \S+first/) }];

  async function expectRefusal(spec, code) {
    const before = await snapshot();
    const applied = await site.apply({ ...spec, files: [{ path: "/etc/new", content: "x" }] });
    expect([applied.exitCode, errorsOf(applied)]).toMatchObject([1, namingFirst(code)]);
    for (const image of spec.images?.prepull ?? []) {
      const explained = await site.kkctl("images", "explain", applied.path, image, "--node", "v2");
      expect([explained.exitCode, errorsOf(explained)]).toMatchObject([1, [{ code }]]);
    }
    expect(await snapshot()).toEqual(before);
    return errorsOf(applied)[0];
  }

  it("stops for a first mirror that answers all with a web page, though the second works", async () => {
    registry.whole["first.test"] = "web page";
    expect((await expectRefusal(pulling("good"), "registry-bad-answer")).message).toContain("text/html");
  });

  it("stops for that mirror when no image is listed, also where it is the mirror of all registries", async () => {
    registry.whole["first.test"] = "web page";
    const fields = registry.fields();
    await expectRefusal(fields, "registry-bad-answer");
    const mirrors = { "*": fields.mirrors["app.test"] };
    await expectRefusal({ ...fields, offline: false, mirrors }, "registry-bad-answer");
  });

  it("names a mirror that closes the connection on layers, in the words of each containerd", async () => {
    await registry.add("cut", { "first.test": { quirk: "hangs up after the headers", stages: ["layer"] } });
    const { message } = await expectRefusal(pulling("cut"), "registry-bad-answer");
    expect(message).toMatch(/containerd \d\S+ says: .*unexpected EOF/);
  });

  it("keeps the login from a token service in plain HTTP, though the second mirror works", async () => {
    await registry.add("clear", { "first.test": { gate: "token service in plain HTTP" } });
    await expectRefusal(pulling("clear", { secure: true }), "registry-login-exposed");
    expect(registry.strays).toEqual([]);
  });

  it("gives the login itself to a mirror that turns its token away and asks for that", async () => {
    const hosts = {
      "first.test": { gate: "token, and then the login itself" },
      "second.test": { gate: "an unknown scheme" },
    };
    await registry.add("twice", hosts);
    for (const host of site.hosts) await host.exec(`echo ${site.lab.address} auth.test >>/etc/hosts`);
    await site.mustApply(pulling("twice", { secure: true }));
    for (const host of site.hosts) expect(await imagesOf(host)).toContain("app.test/twice:1");
  });

  it("checks every node, or those of --limit, and changes nothing", async () => {
    await registry.add("odd", { "first.test": { quirk: "hangs up after each third" } });
    const { path } = await site.plan({
      ...registry.fields(),
      images: { prepull: ["app.test/good:1", "app.test/odd:1"] },
    });
    const before = await snapshot();
    const servedBy = expect.stringContaining("first.test");
    expect(await site.kkctl("images", "check", path)).toMatchObject({
      exitCode: 0,
      problems: [],
      nodes: site.names.map((name) => ({
        name,
        images: [
          { ref: "app.test/good:1", state: "served", present: false, servedBy, rehearsedBy: null },
          { ref: "app.test/odd:1", state: "served", rehearsedBy: site.releases[name] },
        ],
      })),
    });
    const { stdout } = await runKkctl(["images", "check", path, "--limit", "v2"], { lab: site.lab });
    expect(stdout).toMatch(/^app\.test\/good:1 +served +http:\/\/first\.test:\d+ +v2$/m);
    expect(await snapshot()).toEqual(before);
  });

  it("fails the check for an image that the nodes have and could not pull again", async () => {
    const { path } = await site.mustApply(pulling("good"));
    registry.whole["first.test"] = "web page";
    const checked = await site.kkctl("images", "check", path);
    expect([checked.exitCode, errorsOf(checked)]).toMatchObject([1, namingFirst("registry-bad-answer")]);
    expect(checked.nodes[0].images).toMatchObject([{ state: "failed", present: true, servedBy: null }]);
  });

  it("fails the check for a node that does not answer, and still checks the others", async () => {
    const { path } = await site.plan(pulling("good"));
    await site.hosts[0].exec("systemctl stop kk-agent");
    expect(await site.kkctl("images", "check", path)).toMatchObject({
      exitCode: 1,
      problems: [{ code: "unreachable", nodes: ["v17"] }],
      nodes: [{ name: "v2", images: [{ state: "served" }] }],
    });
    expect(await site.hosts[0].output("systemctl is-active kk-agent || true")).toBe("inactive");
  });
});
