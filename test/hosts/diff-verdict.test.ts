import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, eventually, LabCluster, startRegistry, VERSIONS } from "../support/index.ts";

const LOGIN = { username: "ci", password: "right-password" };
const NO_CLUSTER = { before: [{ name: "stop", run: "false" }] };

// No apply here gets as far as making the cluster.
describeLab("the verdict of diff", () => {
  let lab, cluster, registry, cp, worker;

  const attempt = async (command, edit) => {
    const { exitCode, stdout } = await cluster.attempt(command, edit, "-o", "json");
    const { problems, summary } = JSON.parse(stdout);
    const codesOf = (wanted) => problems.filter(({ severity }) => severity === wanted).map(({ code }) => code);
    return { exitCode, summary, errors: codesOf("error").sort(), warnings: codesOf("warning") };
  };
  const squat = (port) => worker.exec(`systemd-run --unit=squatter --socket-property=ListenStream=${port} sleep 1d`);

  beforeAll(async () => {
    lab = await createLab();
    registry = await startRegistry(lab, { port: 5000, login: LOGIN, kubernetes: [VERSIONS.kubernetes] });
    [cp, worker] = await Promise.all(["cp", "worker"].map((name) => lab.up(name, { variant: "containerd" })));
    cluster = new LabCluster(lab, { hosts: [cp, worker], kubernetes: true, registry });
  });

  afterAll(() => lab?.destroy());

  it("says which hosts it could not check, and refuses nothing for their lack of an agent", async () => {
    await cluster.kkctl("agent", "install", await cluster.planFile({ hosts: [cp] }));
    const { summary, ...verdict } = await attempt("diff");
    expect(verdict).toMatchObject({ exitCode: 3, errors: [] });
    expect(summary[0]).toMatch(/^Install the agent on worker\. .*checked only once it has one/);
    await cluster.kkctl("agent", "install", await cluster.planFile());
  });

  it("is apply's for a wrong password, a port that is taken and an earlier cluster's data", async () => {
    await squat(10250);
    await cp.writeFile("/var/lib/etcd/member/db", "theirs");
    const edit = { spec: { registries: { [registry.host]: { password: "wrong-password" } } } };
    const { exitCode, errors } = await attempt("diff", edit);
    expect(errors).toEqual(expect.arrayContaining(["earlier-cluster", "port-taken", "registry-login-rejected"]));
    expect(await attempt("apply", edit)).toMatchObject({ exitCode, errors });
    await worker.exec("systemctl stop squatter.socket");
    await cp.exec("rm -r /var/lib/etcd");
  });

  it("is the same for several at once, and leaves no port open and no file changed", async () => {
    const state = () => cp.output("ss -Hltn; find /etc /usr/local -type f -printf '%p %T@\\n' | sort | sha256sum");
    const before = await state();
    for (const verdict of await Promise.all([1, 2, 3].map(() => attempt("diff")))) {
      expect(verdict).toMatchObject({ exitCode: 3, errors: [] });
      expect(verdict.summary).toEqual([
        expect.stringMatching(/^Make a cluster .* on cp\.$/),
        "Join worker.",
        "Check the pod network from cp, worker.",
      ]);
    }
    expect(await state()).toBe(before);
  });

  it("names a run that is active, and takes none of its ports for a conflict", async () => {
    const wait = { name: "wait", timeout: "3m", run: "touch /run/waiting; until [ -e /run/go ]; do sleep 0.2; done" };
    const applying = attempt("apply", { spec: { hooks: { before: [wait, ...NO_CLUSTER.before] } } });
    await eventually(() => worker.exec("test -e /run/waiting"), { timeout: 180_000 });
    await squat(10250);
    const verdict = await attempt("diff");
    for (const host of [cp, worker]) await host.writeFile("/run/go", "");
    expect(verdict).toMatchObject({ exitCode: 3, errors: [], warnings: expect.arrayContaining(["run-in-progress"]) });
    expect((await applying).errors).toContain("command-failed");
  });
});
