import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { imagePlan } from "../support/bundles.ts";
import { createLab, eventually, labPlan, runKkctl, startRegistry } from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { ADMIN, HARBOR_IMAGES, startHarborCore } from "./harbor-host.ts";

// The tests share one Harbor and run in order.
describeUpstream("Harbor's own core", { images: HARBOR_IMAGES }, () => {
  let lab, harbor, source, node, bundle;

  beforeAll(async () => {
    lab = await createLab();
    [harbor, source] = [await startHarborCore(lab), await startRegistry(lab)];
    node = await lab.up("n1", { variant: "containerd" });
    await source.pushImage("team/app:1", { architectures: ["amd64", "arm64"] });
    await source.pushImage("tools/job:1");
    await source.pushImage("library/cached:1", { architectures: ["amd64", "arm64"] });
    bundle = join(await lab.tempDir(), "site.tar");
    const extra = ["team/app:1", "tools/job:1"].map((name) => `${source.host}/${name}`);
    const plan = await imagePlan({ registries: { [source.host]: { plainHTTP: true } }, images: { extra } });
    expect(await kkctl("bundle", "export", plan, "--images-only", "--out", bundle)).toMatchObject({ exitCode: 0 });
  });

  afterAll(() => lab?.destroy());

  async function kkctl(...args) {
    const { exitCode, stdout } = await runKkctl([...args, "-o", "json"], { lab });
    const { problems = [] } = JSON.parse(stdout);
    return { exitCode, errors: problems.filter(({ severity }) => severity === "error") };
  }
  const SUCCESS = { exitCode: 0, errors: [] };
  const registries = (login) => ({ [harbor.authority]: { plainHTTP: true, ...login } });
  const push = async (login, path = "") =>
    kkctl(
      "bundle",
      "push",
      bundle,
      "--plan",
      await imagePlan({ registries: registries(login) }),
      "--to",
      harbor.authority + path,
    );
  const apply = async (spec) =>
    kkctl("apply", (await labPlan(lab, { hosts: [node], spec: { containerd: {}, ...spec } })).path);
  const imagesOnNode = () => node.output("ctr -n k8s.io images ls -q");

  /** Makes a robot account that has these rights to the repositories of one project, or of all. */
  async function robot(name, project, actions) {
    const access = actions.map((action) => ({ resource: "repository", action }));
    const permissions = [{ kind: "project", namespace: project, access }];
    const level = project === "*" ? "system" : "project";
    const made = await harbor.api("robots", { name, level, duration: -1, permissions });
    return { username: made.name, password: made.secret };
  }

  it("names the projects that the robot of one project may not create", async () => {
    const { errors } = await push(await robot("pusher", "library", ["pull", "push"]));
    expect(errors).toMatchObject([{ code: "push-failed", message: expect.stringMatching(/team.*tools/) }]);
  });

  it("takes a bundle from its administrator, into private projects, and takes it again", async () => {
    expect([await push(ADMIN), await push(ADMIN)]).toEqual([SUCCESS, SUCCESS]);
    const projects = await harbor.api("projects?public=false&sort=name");
    expect(projects).toMatchObject([
      { name: "team", repo_count: 1 },
      { name: "tools", repo_count: 1 },
    ]);
  });

  it("takes a bundle from a system robot, which may create projects, and from the robot of one project", async () => {
    expect(await push(await robot("maker", "*", ["pull", "push"]), "/site")).toEqual(SUCCESS);
    expect(await push(await robot("ci", "site", ["pull", "push"]), "/site/second")).toEqual(SUCCESS);
    expect(await harbor.api("projects/site/repositories")).toHaveLength(4);
  });

  it("says that a robot which may only pull cannot push", async () => {
    const { errors } = await push(await robot("reader", "site", ["pull"]), "/site/third");
    expect(errors[0].message).toMatch(/unauthorized to access repository/);
  });

  it("serves a node with a robot's login, and a wrong password or project is refused before the change", async () => {
    const login = await robot("nodes", "team", ["pull"]);
    const pulling = (name, given) =>
      apply({ registries: registries(given), images: { prepull: [`${harbor.authority}/${name}`] } });
    expect((await pulling("team/app:1", { ...login, password: "wrong" })).errors).toMatchObject([
      { code: "registry-login-rejected" },
    ]);
    expect((await pulling("tools/job:1", login)).exitCode).toBe(1);
    expect((await pulling("team/app:2", login)).errors).toMatchObject([{ code: "image-not-found" }]);
    expect(await imagesOnNode()).toBe("");
    expect(await pulling("team/app:1", login)).toEqual(SUCCESS);
    expect(await imagesOnNode()).toContain("team/app:1");
  });

  it("serves a node as a proxy cache", async () => {
    await harbor.api("registries", { name: "source", type: "docker-registry", url: source.url });
    const [{ id }] = await harbor.api("registries");
    await harbor.api("projects", { project_name: "hub", registry_id: id });
    const login = await robot("mirror", "hub", ["pull"]);
    const pulling = (image) =>
      apply({
        offline: true,
        registries: registries(login),
        mirrors: { "docker.io": [`${harbor.authority}/hub`] },
        images: { prepull: [image] },
      });
    expect((await pulling("absent:1")).errors).toMatchObject([{ code: "image-not-found" }]);
    expect(await pulling("cached:1")).toEqual(SUCCESS);
    expect(await imagesOnNode()).toContain("docker.io/library/cached:1");
    await eventually(async () => expect(await harbor.api("projects/hub/repositories")).toHaveLength(1), {
      timeout: 120_000,
    });
  });

  // The token's first scope is then that of the project `library`, and Harbor grants this robot nothing after it.
  it("serves a node from a proxy cache whose robot it turns away by token, and takes by its login", async () => {
    const [{ id }] = await harbor.api("registries");
    await harbor.api("projects", { project_name: "proxy", registry_id: id });
    await source.pushImage("library/later:1");
    const mirrors = { "docker.io": [`${harbor.authority}/proxy`] };
    const login = await robot("mirror", "proxy", ["pull"]);
    expect(
      await apply({ offline: true, registries: registries(login), mirrors, images: { prepull: ["later:1"] } }),
    ).toEqual(SUCCESS);
    expect(await imagesOnNode()).toContain("docker.io/library/later:1");
  });

  it("says that a proxy cache takes no push", async () => {
    expect((await push(ADMIN, "/hub/own")).errors[0].message).toMatch(/proxy project/);
  });
});
