import { parse } from "smol-toml";
import { beforeAll, expect, it } from "vitest";
import { pullImage } from "../../agent/system/cri/client.ts";
import { CRI, CRI_IMAGES, CRI_RUNTIME } from "../../shared/containerd/names.ts";
import { describeLab, pauseImage, runtimeVersions, startRegistry } from "../support/index.ts";
import { containerdPid, criOf, imagesOf, LOGIN, runSandbox, useRuntimes } from "./fixture.ts";

const CONFIG = "/etc/containerd/config.toml";
const DROP_INS = "/etc/systemd/system/containerd.service.d";

describeLab("a containerd that is there already", () => {
  const site = useRuntimes();
  const originals = {};
  let open;
  let guarded;

  const onEach = (work) => Promise.all(site.hosts.map(work));
  const criConfig = async (host) => {
    const { plugins } = parse(await host.readFile(CONFIG));
    return { ...plugins[CRI], ...plugins[CRI_IMAGES], ...plugins[CRI_RUNTIME] };
  };
  const spec = (more = {}) => ({
    registries: { [guarded.host]: { plainHTTP: true, ...LOGIN } },
    containerd: { source: "existing", sandboxImage: `${guarded.host}/pause:3` },
    images: { prepull: ["quay.io/team/app:1"] },
    ...more,
  });

  beforeAll(async () => {
    const [old, ...recent] = site.hosts;
    open = await startRegistry(site.lab);
    guarded = await startRegistry(site.lab, { login: LOGIN });
    const tls = await startRegistry(site.lab, { tls: true });
    for (const name of ["team/app:1", "team/app:2"]) for (const { pushImage } of [open, tls]) await pushImage(name);
    await guarded.addImage("pause:3", await pauseImage("registry.k8s.io/pause:3.10.1"));

    // As Docker's package leaves it, in version 1, with a mirror added by hand.
    originals.v16 = `disabled_plugins = ["cri"]
oom_score = 5
[plugins.cri]
  max_container_log_line_size = 4096
[plugins.cri.registry.mirrors."quay.io"]
  endpoint = ["${tls.url}"]
[plugins.cri.registry.configs."${tls.host}".tls]
  ca_file = "/etc/site-ca.pem"
`;
    await old.copyIn(tls.ca, "/etc/site-ca.pem");
    // The whole default file, floats and all, with its hosts in two folders.
    for (const host of recent) {
      originals[host.name] = `${await host.output("containerd config default")}\n`
        .replace("max_container_log_line_size = 16384", "max_container_log_line_size = 4096")
        .replace(/(\.registry\]\s+config_path = ).*/, '$1"/etc/containerd/certs.d:/etc/docker/certs.d"');
      await host.writeFile("/etc/docker/certs.d/quay.io/hosts.toml", `[host."${open.url}"]\n`);
      await host.writeFile(`${DROP_INS}/10-site.conf`, "[Service]\nKillMode=mixed\n");
    }
    await onEach(async (host) => {
      await host.writeFile(CONFIG, originals[host.name]);
      await host.exec("systemctl daemon-reload; systemctl restart containerd");
    });
  });

  it("gets the plan's registry and keeps its own settings and mirrors", async () => {
    await site.mustApply(spec());
    await onEach(async (host) => {
      const cri = await criConfig(host);
      expect(cri).toMatchObject({
        max_container_log_line_size: 4096,
        registry: { config_path: "/etc/containerd/certs.d" },
      });
      expect(cri.registry.mirrors ?? {}).toEqual({});
      expect(await imagesOf(host)).toContain("quay.io/team/app:1");
      expect(await host.output("systemctl show --property=KillMode --value containerd")).toBe("process");
      await pullImage("quay.io/team/app:2", criOf(host));
    });
    const { path } = await site.plan(spec());
    expect(await site.kkctl("diff", path)).toMatchObject({ exitCode: 0 });
  });

  it("is not restarted for a mirror, and spares containers when it is restarted for a login", async () => {
    const pods = await onEach((host) => runSandbox(host, "pod"));
    expect(pods).toEqual(site.names.map(() => expect.stringMatching(/^\d+$/)));
    const before = await onEach(containerdPid);
    await open.clearRequests();
    await site.mustApply(spec({ mirrors: { "quay.io": [open.url] } }));
    expect(await onEach(containerdPid)).toEqual(before);
    const confirming = (await open.requests()).filter(({ userAgent }) => userAgent.startsWith("containerd/"));
    expect(new Set(confirming.map(({ from }) => from))).toEqual(new Set(site.hosts.map(({ address }) => address)));

    const withLogin = spec();
    withLogin.registries[open.host] = { plainHTTP: true, username: "second", password: "an0ther" };
    const { stdout } = await site.kkctl("diff", (await site.plan(withLogin)).path);
    expect(stdout).toContain("(hidden)");
    expect(stdout).not.toContain("an0ther");
    await site.mustApply(withLogin);
    await onEach(async (host, index) => {
      expect(await containerdPid(host)).not.toBe(before[index]);
      expect(await host.exists(`/proc/${pods[index]}`)).toBe(true);
    });
  });

  it("gives containerd's own reason for a setting that stops CRI, and keeps the runtime working", async () => {
    const before = await onEach((host) => host.readFile(CONFIG));
    const broken = spec({ rollout: { canary: 0, batch: "100%", onFailure: "halt" } });
    broken.containerd.config = { plugins: { [CRI]: { containerd: { default_runtime_name: "absent" } } } };
    const { exitCode, problems } = await site.apply(broken);
    expect(exitCode).toBe(1);
    expect(problems[0]).toMatchObject({ code: "unhealthy", message: expect.stringContaining('"absent"') });
    expect(await onEach((host) => host.readFile(CONFIG))).toEqual(before);
    await onEach((host) =>
      expect.poll(() => pullImage("quay.io/team/app:2", criOf(host)), { timeout: 30_000 }).toBeUndefined(),
    );
  });

  it("refuses to move its data under running containers, or to take Docker's down with a restart", async () => {
    const moved = await site.apply(spec({ containerd: { ...spec().containerd, dataDir: "/srv/containerd" } }));
    expect(moved.problems).toMatchObject([{ nodes: site.names, message: expect.stringContaining("cannot move") }]);

    const [old] = site.hosts;
    await old.exec("systemd-run --unit=docker --property=Requires=containerd.service sleep infinity");
    const { path } = await site.plan(spec({ proxy: { https: `http://${site.lab.address}:3128` } }));
    const { problems } = await site.kkctl("diff", path);
    await old.exec("systemctl stop docker");
    expect(problems.filter(({ severity }) => severity === "error")).toMatchObject([
      { nodes: ["v16"], message: expect.stringContaining("restart Docker") },
    ]);
  });

  it("is proven through a hosts.toml that the same apply writes", async () => {
    const files = [{ path: "/etc/containerd/certs.d/own.test/hosts.toml", content: `[host."${open.url}"]\n` }];
    await site.mustApply(spec({ files, images: { prepull: ["own.test/team/app:1"] } }));
    await onEach(async (host) => expect(await imagesOf(host)).toContain("own.test/team/app:1"));
  });

  it("refuses an import or a folder that would override the plan", async () => {
    const [old, recent] = site.hosts;
    const shadow = `/etc/containerd/certs.d/${guarded.host.replace(":", "_")}_`;
    await old.exec(["mkdir", shadow]);
    await recent.writeFile("/etc/containerd/conf.d/gpu.toml", `version = 2\n[plugins."${CRI}"]\nenable_cdi = true\n`);
    await recent.exec(["sed", "-i", 's|^imports = .*|imports = ["conf.d/*.toml"]|', CONFIG]);
    const { problems } = await site.apply(spec());
    expect(problems).toMatchObject([
      { code: "host-unsupported", nodes: ["v16"], message: expect.stringContaining(shadow) },
      { code: "host-unsupported", nodes: ["v17"], message: expect.stringContaining("conf.d/gpu.toml") },
    ]);
  });

  it("has its own files back after a reset", async () => {
    expect(await site.kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
    await onEach(async (host) => {
      expect(await host.readFile(CONFIG)).toBe(originals[host.name]);
      expect(await host.output("find /etc/containerd -path '*certs.d*' ! -type d")).toBe("");
      expect(await host.output("systemctl is-active containerd")).toBe("active");
    });
  });

  it("is installed from its release where there is none", async () => {
    const bare = await site.lab.up("bare");
    site.hosts = [bare];
    const fields = { mirrors: { "quay.io": [open.url] }, images: { prepull: ["quay.io/team/app:1"] } };
    expect((await site.apply({ ...fields, containerd: { source: "existing" } })).problems).toMatchObject([
      { code: "host-unsupported" },
    ]);
    await site.mustApply(fields);
    expect(await bare.output("/usr/local/bin/containerd --version")).toContain(
      (await runtimeVersions()).containerd.slice(1),
    );
    expect(await imagesOf(bare)).toContain("quay.io/team/app:1");
    const { path } = await site.plan(fields);
    expect(await site.kkctl("diff", path)).toMatchObject({ exitCode: 0 });
  });
});
