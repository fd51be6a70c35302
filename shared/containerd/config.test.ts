import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { parse } from "smol-toml";
import { describe, expect, it } from "vitest";
import { ContainerdSchema } from "../gen/kkctl/v1/runtime_steps_pb.ts";
import { parseVersion } from "../values/version.ts";
import { renderContainerdConfig } from "./config.ts";
import { inlineRoutes } from "./inline-mirrors.ts";
import { CRI, CRI_IMAGES, CRI_RUNTIME } from "./names.ts";
import { formatToml, parseToml, withoutSecrets } from "./toml.ts";

const specOf = ({ settings = {}, ...fields } = {}) =>
  create(ContainerdSchema, { settingsJson: JSON.stringify(settings), ...fields });
const render = (fields, release, current, previous, imports) =>
  renderContainerdConfig(specOf(fields), { release: parseVersion(release), current, previous, imports });
const login = { authority: "hub.test:8080", username: "robot$ci", password: 'p"\\' };
const cluster = { sandboxImage: "hub.test/pause:3", systemdCgroup: true, cniBinDir: "/opt/cni/bin", logins: [login] };
const registry = {
  config_path: "/etc/containerd/certs.d",
  configs: { "hub.test:8080": { auth: { username: "robot$ci", password: 'p"\\' } } },
};
const native = { containerd: { snapshotter: "native" } };
const runtimes = { runc: { runtime_type: "io.containerd.runc.v2", options: { SystemdCgroup: true } } };

describe("config.toml", () => {
  it("is version 2 for containerd 1.x", () => {
    const { text, hasCredentials } = render(cluster, "1.7.24");
    const cri = {
      sandbox_image: "hub.test/pause:3",
      registry,
      cni: { bin_dir: "/opt/cni/bin" },
      containerd: { runtimes },
    };
    expect([parse(text), hasCredentials]).toEqual([{ version: 2, plugins: { [CRI]: cri } }, true]);
  });

  it.each([
    ["2.0.5", undefined, 3, { bin_dir: "/opt/cni/bin" }],
    [
      "2.1.3",
      `version = 3\n[plugins."${CRI_RUNTIME}".cni]\nbin_dir = ""\nbin_dirs = ["/x"]`,
      3,
      { bin_dirs: ["/opt/cni/bin", "/x"] },
    ],
    [
      "2.3.4",
      `version = 4\n[plugins."${CRI_IMAGES}".registry]\nconfig_path = "/a:/b"`,
      4,
      { bin_dirs: ["/opt/cni/bin"] },
    ],
  ])("uses the split plugins for containerd %s", (release, current, version, cni) => {
    const settings = {
      plugins: { [CRI]: { enable_cdi: true, stream_server_port: "0", containerd: { snapshotter: "zfs" } } },
    };
    expect(parse(render({ ...cluster, settings }, release, current).text)).toEqual({
      version,
      plugins: {
        [CRI]: { stream_server_port: "0" },
        [CRI_IMAGES]: { pinned_images: { sandbox: "hub.test/pause:3" }, registry, snapshotter: "zfs" },
        [CRI_RUNTIME]: { cni, containerd: { runtimes }, enable_cdi: true },
      },
    });
  });

  it("stays version 2 on containerd 2.x if it is", () => {
    expect(parse(render(cluster, "2.1.3", "version = 2").text).plugins[CRI].sandbox_image).toBe("hub.test/pause:3");
  });

  it("starts as version 4 with a folder for drop-ins on containerd 2.3, and goes back to 3 for an earlier 2.x", () => {
    const plan = { settings: { metrics: { address: ":1338" }, grpc: { tcp_address: ":1339" } } };
    const { text } = render(plan, "2.3.4");
    expect(parse(text)).toMatchObject({
      version: 4,
      imports: ["/etc/containerd/conf.d/*.toml"],
      plugins: {
        "io.containerd.server.v1.metrics": { address: ":1338" },
        "io.containerd.server.v1.grpc-tcp": { address: ":1339" },
      },
    });
    expect(parse(render(plan, "2.2.7", text, { spec: specOf(plan) }).text)).toEqual(parse(render(plan, "2.2.7").text));
  });

  it("goes from version 3 to 4 on containerd 2.3 for a drop-in, or when kkctl's own file changes anyway", () => {
    const current = render(cluster, "2.1.9", 'version = 3\nmetrics.address = ":1338"').text;
    const previous = { spec: specOf(cluster) };
    expect(render(cluster, "2.3.4", current, previous).text).toBe(current);
    const raised = parse(render(cluster, "2.3.4", current, previous, [{ version: 4n }]).text);
    const plugins = { ...parse(current).plugins, "io.containerd.server.v1.metrics": { address: ":1338" } };
    expect(raised).toEqual({ version: 4, plugins });
    const next = { ...cluster, sandboxImage: "hub.test/pause:4" };
    expect(render(next, "2.3.4", current, previous).config.version).toBe(4n);
    expect(render(next, "2.3.4", current, { ...previous, original: "version = 3" }).config.version).toBe(3n);
  });

  const certsIn = (plugin) => `[plugins."${plugin}".registry]\nconfig_path = "/etc/containerd/certs.d"\n`;
  const auth = `configs."hub.test:8080".auth = { username = "robot$ci", password = 'p"\\' }\n`;
  it.each([
    ["a version 3 file on 2.3", "2.3.4", {}, `version = 3\n${certsIn(CRI_IMAGES)}`],
    [
      "a snapshotter beside a login",
      "2.3.4",
      { logins: [login], settings: { plugins: { [CRI]: native } } },
      `version = 3\n[plugins."${CRI_IMAGES}"]\nsnapshotter = "native"\n${certsIn(CRI_IMAGES)}${auth}`,
    ],
    [
      "a snapshotter on 2.0",
      "2.0.5",
      { settings: { plugins: { [CRI]: native } } },
      `version = 3\n[plugins."${CRI_IMAGES}"]\nsnapshotter = "native"\n${certsIn(CRI_IMAGES)}`,
    ],
    [
      "the default snapshotter in version 2",
      "2.1.9",
      { settings: { plugins: { [CRI]: { containerd: { snapshotter: "overlayfs" } } } } },
      `version = 2\n[plugins."${CRI}".containerd]\nsnapshotter = "overlayfs"\n${certsIn(CRI)}`,
    ],
    [
      "a snapshotter of the node's own that containerd drops",
      "2.1.9",
      {},
      `version = 2\n[plugins."${CRI}".containerd]\nsnapshotter = "native"\n${certsIn(CRI)}`,
    ],
  ])("is not rewritten for %s, where the plan is in effect", (_, release, plan, current) => {
    expect(render(plan, release, current, { spec: specOf(plan) }).text).toBe(current);
  });

  it("puts every runc runtime on the kubelet's cgroup driver", () => {
    const current = `[plugins.cri]\nsystemd_cgroup = true\n[plugins.cri.containerd.runtimes]
gpu.runtime_type = "io.containerd.runc.v2"\nkata.runtime_type = "io.containerd.kata.v2"`;
    const cri = parse(render(cluster, "1.6.20", current).text).plugins[CRI];
    expect(cri.systemd_cgroup).toBe(false);
    expect(cri.containerd.runtimes).toEqual({
      ...runtimes,
      gpu: runtimes.runc,
      kata: { runtime_type: "io.containerd.kata.v2" },
    });
  });

  it("keeps integers and floats apart", () => {
    const settings = { oom_score: 3, plugins: { "io.containerd.gc.v1.scheduler": { pause_threshold: 1 } } };
    const { text } = render({ settings }, "1.7.24", "version = 2\nratio = 1.0");
    expect(text).toMatch(/^version = 2\nratio = 1\.0\noom_score = 3\n.*pause_threshold = 1\.0\n$/s);
  });

  it("is left as it is, comments and all, if it says the same", () => {
    const current = `# ours\n${render(cluster, "1.7.24").text}`;
    expect(render(cluster, "1.7.24", current).text).toBe(current);
  });

  it.each(["1.7.24", "2.1.9", "2.3.4"])("is after two plans what the second alone would make it, on %s", (release) => {
    const original = `version = 2\nroot = "/data"\n[plugins."${CRI}"]\nsandbox_image = "own:1"
registry.configs."hub.test:8080".auth = { auth = "b3du" }`;
    const plans = fc.record(
      {
        sandboxImage: fc.constantFrom("a:1", "b:1"),
        dataDir: fc.constant("/var/c"),
        cniBinDir: fc.constant("/opt/cni/bin"),
        logins: fc.subarray([login, { authority: "[fd00::5]:5000", identityToken: "t" }]),
        settings: fc.constantFrom(
          { debug: { level: "warn" } },
          ...[{ enable_cdi: true }, native, { use_local_image_pull: true }].map((cri) => ({ plugins: { [CRI]: cri } })),
        ),
      },
      { requiredKeys: [] },
    );
    const property = fc.property(plans, plans, (first, second) => {
      const applied = render(first, release, original).text;
      const after = render(second, release, applied, { spec: specOf(first), original }).text;
      expect(parse(after)).toEqual(parse(render(second, release, original).text));
      expect(render(second, release, after, { spec: specOf(second), original }).text).toBe(after);
    });
    fc.assert(property, { seed: 1, numRuns: 60 });
  });

  it.each([
    ["1.7.24", "version = 3", {}, "cannot read"],
    ["1.7.24", "[plugins.mystery]", {}, '"mystery"'],
    ["1.7.24", 'password = "secret', {}, /^\S+ is not valid TOML at line 1$/],
    ["2.1.9", "version = 3", { plugins: { [CRI]: { ...native, use_local_image_pull: false } } }, "cannot pull for"],
  ])("is refused for containerd %s with %j", (release, current, settings, message) => {
    expect(() => render({ settings }, release, current)).toThrow(message);
  });

  it("shows no credential, the node's own included", () => {
    const own =
      'a.auths.x.auth = "one"\nb.headers.Authorization = ["two"]\nc.auth.identitytoken = "three"\nroot = "/kept"';
    expect(formatToml(withoutSecrets(parseToml(own, "")))).toMatch(/^(?!.*(one|two|three)).*\/kept/s);
  });
});

it("reads inline mirrors as containerd does", () => {
  const config = parseToml(
    `version = 2\n[plugins."${CRI}".registry]
mirrors."docker.io".endpoint = ["https://harbor.test/v2/hub/", "localhost:5000"]
mirrors."*".endpoint = ["all.test"]
configs."own.test".tls.insecure_skip_verify = true`,
    "",
  );
  expect(Object.fromEntries(inlineRoutes(config))).toMatchObject({
    "docker.io": [
      { url: "https://harbor.test/v2/hub", overridePath: true },
      { url: "http://localhost:5000" },
      { url: "https://registry-1.docker.io" },
    ],
    _default: [{ url: "https://all.test" }],
    "own.test": [{ url: "https://all.test" }, { url: "https://own.test", skipVerify: true }],
  });
});
