import { expect, it, onTestFinished } from "vitest";
import { dockerVersion } from "../lab/cache/rootfs.ts";
import { dockerPid } from "../support/docker.ts";
import { busyboxImage, createLab, describeLab, startRegistry } from "../support/index.ts";
import { withPlan } from "../support/runtimes.ts";

describeLab("Docker's sources", () => {
  it("go from none to the package, to the upstream release, and back", async () => {
    const lab = await createLab();
    onTestFinished(() => lab.destroy());
    const [registry, host] = await Promise.all([startRegistry(lab), lab.up("one")]);
    await registry.addImage("library/busybox:stable", await busyboxImage());
    const apply = (docker, status = 0) =>
      withPlan(lab, "apply", { spec: { runtime: "docker", docker, mirrors: { "docker.io": [registry.url] } } }, status);
    const servingProgram = async () => {
      expect(await host.output("docker run --rm busybox:stable echo ran")).toBe("ran");
      return host.output(["readlink", `/proc/${await dockerPid(host)}/exe`]);
    };

    expect(JSON.stringify(await apply({ source: "existing" }, 1))).toContain("the node has no docker.service");
    await apply({ source: "package" });
    expect(await servingProgram()).toBe("/usr/sbin/dockerd");
    await apply({ version: await dockerVersion() });
    expect(await servingProgram()).toBe("/usr/local/libexec/docker/dockerd");
    await apply({ source: "package" });
    expect(await servingProgram()).toBe("/usr/sbin/dockerd");
  });
});
