import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { dockerVersion } from "../lab/cache/rootfs.ts";
import { kkctlJson } from "../support/bundles.ts";
import { busyboxImage, createLab, describeLab, labPlan, startRegistry, tempDir } from "../support/index.ts";

describeLab("Docker from a bundle", () => {
  it("is installed with its images, stays while it runs a container, and then leaves with a reset", async () => {
    const lab = await createLab();
    onTestFinished(() => lab.destroy());
    const [registry, host] = await Promise.all([startRegistry(lab), lab.up("one")]);
    await registry.addImage("library/busybox:stable", await busyboxImage());
    await registry.pushImage("library/both:1", { architectures: ["arm64", "amd64"] });
    const spec = {
      runtime: "docker",
      docker: { version: await dockerVersion(), dataDir: "/srv/docker" },
      mirrors: { "docker.io": [registry.url] },
      images: { prepull: ["busybox:stable", "both:1"] },
      bundle: { nodeRepositories: true },
    };
    const bundle = join(await lab.tempDir(), "site.tar");
    await kkctlJson(["bundle", "export", (await labPlan(lab, { spec })).path, "--out", bundle], {
      lab,
      home: tempDir(),
    });
    await registry.stop();

    const { path } = await labPlan(lab, { spec: { ...spec, downloads: undefined, mirrors: undefined } });
    await kkctlJson(["apply", path, "--bundle", bundle], { lab });
    await kkctlJson(["diff", path, "--bundle", bundle], { lab });
    expect(await host.output("docker image inspect --format {{.Architecture}} both:1")).toBe("amd64");
    expect(await host.output("docker info --format {{.DockerRootDir}}")).toBe("/srv/docker");
    await host.exec("docker run --detach --init --name theirs busybox:stable sleep 9999");

    const refused = await kkctlJson(["reset", "--confirm", "lab"], { lab, status: 1 });
    expect(JSON.stringify(refused)).toContain("would stop theirs");
    await host.exec("docker rm --force theirs");
    await kkctlJson(["reset", "--confirm", "lab"], { lab });
    expect((await host.exec("pgrep dockerd", { check: false })).stdout).toBe("");
    for (const left of ["/usr/local/bin/docker", "/etc/docker/daemon.json"])
      expect(await host.exists(left)).toBe(false);
  });
});
