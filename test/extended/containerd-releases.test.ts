import { createServer } from "node:net";
import { pipeline } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { runSandbox } from "../registries/fixture.ts";
import { kkctlJson } from "../support/bundles.ts";
import { createLab, describeLab, pauseImage, startRegistry } from "../support/index.ts";
import {
  daemonPid,
  releaseFields,
  runContainer,
  runningContainers,
  servingVersion,
  withPlan,
} from "../support/runtimes.ts";

async function labWith(options) {
  const lab = await createLab();
  onTestFinished(() => lab.destroy());
  const host = await lab.up("n1", options);
  return { lab, host, apply: (spec, status) => withPlan(lab, "apply", { spec }, status) };
}

describeLab("installing containerd", () => {
  test("pods of 1.7 may open as many files as upstream's unit lets them", async () => {
    const { lab, host } = await labWith();
    const registry = await startRegistry(lab);
    await registry.addImage("pause:3", await pauseImage("registry.k8s.io/pause:3.10.1"));
    const containerd = { ...(await releaseFields("1.7")), sandboxImage: "registry.k8s.io/pause:3" };
    await withPlan(lab, "apply", { registry, spec: { containerd } });
    const limits = await host.readFile(`/proc/${await runSandbox(host, "pod")}/limits`);
    const [, soft, hard] = /^Max open files +(\d+) +(\d+)/m.exec(limits);
    expect(soft).toBe(hard);
    expect(Number(soft)).toBeGreaterThan(1024);
    await withPlan(lab, "diff", { registry, spec: { containerd } });
  });

  test("a package of 2.x pulls through an IPv6 mirror at the first apply", async () => {
    const { lab, host, apply } = await labWith();
    const registry = await startRegistry(lab);
    await registry.pushImage("team/app:1");
    const relay = createServer(async (near) => {
      const far = await lab.dial(lab.address, registry.port);
      pipeline(near, far, near, () => {});
    });
    await lab.listen(relay, 8080, "::");
    const spec = {
      containerd: { source: "package" },
      mirrors: { "quay.io": ["http://[fd00:99::1]:8080"] },
      images: { prepull: ["quay.io/team/app:1"] },
    };
    await apply(spec);
    expect(await servingVersion(host)).toBe((await releaseFields("2.x")).version);
    expect(await host.output("ctr -n k8s.io images ls -q")).toContain("quay.io/team/app:1");
    await withPlan(lab, "diff", { spec });
  });

  test("a failed run goes back to 1.7 by itself, unless 2.x has started a container by then", async () => {
    const { host, apply } = await labWith({ variant: "containerd-1.7" });
    const [older, newer] = [await releaseFields("1.7"), await releaseFields("2.x")];
    const failing = (...commands) => ({
      containerd: newer,
      hooks: { after: [{ name: "failing", run: [...commands, "false"].join(" && ") }] },
    });
    await host.exec(runContainer("earlier"));
    await apply({ containerd: older });
    await apply(failing(), 1);
    expect([await servingVersion(host), await runningContainers(host)]).toEqual([older.version, ["earlier"]]);

    const { problems } = await apply(failing(runContainer("later")), 1);
    expect(problems).toContainEqual(expect.objectContaining({ message: expect.stringContaining("moby/later") }));
    expect([await servingVersion(host), await runningContainers(host)]).toEqual([newer.version, ["earlier", "later"]]);
  });

  test.each(["bare", "containerd"])(
    "a %s host does not go from kkctl's containerd to a package under its containers",
    async (variant) => {
      const { host, apply } = await labWith({ variant });
      const own = variant === "bare" ? [] : ["own"];
      for (const id of own) await host.exec(runContainer(id));
      await apply({ containerd: await releaseFields("2.x") });
      await host.exec(runContainer("app"));
      const { problems } = await apply({ containerd: { source: "package" } }, 2);
      expect(problems).toMatchObject([{ message: expect.stringMatching(/loses .*: moby\/app$/) }]);
      expect(await runningContainers(host)).toEqual(["app", ...own]);

      await host.exec(/`(ctr [^`]+)`/.exec(problems[0].remedy)[1].replace("NAMESPACE", "moby").replace("ID", "app"));
      await apply({ containerd: { source: "package" } });
      expect(await host.output(["readlink", `/proc/${await daemonPid(host)}/exe`])).toBe("/usr/bin/containerd");
      expect(await runningContainers(host)).toEqual(own);
    },
  );

  test("a 1.7 that was installed by hand under /usr/local is not put back under containers of 2.x", async () => {
    const { lab, host, apply } = await labWith({ variant: "containerd-1.7" });
    await host.exec("mv /usr/bin/containerd /usr/local/bin && ln -s /usr/local/bin/containerd /usr/bin/containerd");
    await apply({ containerd: await releaseFields("2.x") });
    await host.exec(runContainer("app"));
    const { problems } = await kkctlJson(["reset", "--confirm", "lab"], { lab, status: 2 });
    expect(problems).toMatchObject([{ message: expect.stringContaining("moby/app") }]);
  });

  test("a release that cannot read the node's config.toml is refused before it is unpacked", async () => {
    const { host, apply } = await labWith();
    const [older, newer] = [await releaseFields("1.7"), await releaseFields("2.x")];
    await apply({ containerd: newer });
    const pid = await daemonPid(host);
    const { problems } = await apply({ containerd: older }, 1);
    expect(problems).toMatchObject([{ message: expect.stringContaining("cannot read") }]);
    expect(await daemonPid(host)).toBe(pid);
    await host.exec("mv /etc/containerd/config.toml /root");
    await apply({ containerd: older });
    expect(await servingVersion(host)).toBe(older.version);
  });
});
