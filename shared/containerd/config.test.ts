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
const render = (fields, release, current, previous) =>
  renderContainerdConfig(specOf(fields), { release: parseVersion(release), current, previous });
const login = { authority: "hub.test:8080", username: "robot$ci", password: 'p"\\' };
const cluster = { sandboxImage: "hub.test/pause:3", systemdCgroup: true, cniBinDir: "/opt/cni/bin", logins: [login] };
const registry = {
  config_path: "/etc/containerd/certs.d",
  configs: { "hub.test:8080": { auth: { username: "robot$ci", password: 'p"\\' } } },
};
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

  it("is after two plans what the second alone would have made it", () => {
    const original = `version = 2\nroot = "/data"\n[plugins."${CRI}"]\nsandbox_image = "own:1"
registry.configs."hub.test:8080".auth = { auth = "b3du" }`;
    const plans = fc.record(
      {
        sandboxImage: fc.constantFrom("a:1", "b:1"),
        dataDir: fc.constant("/var/c"),
        cniBinDir: fc.constant("/opt/cni/bin"),
        logins: fc.subarray([login, { authority: "[fd00::5]:5000", identityToken: "t" }]),
        settings: fc.constantFrom({ debug: { level: "warn" } }, { plugins: { [CRI]: { enable_cdi: true } } }),
      },
      { requiredKeys: [] },
    );
    const property = fc.property(plans, plans, (first, second) => {
      const applied = render(first, "1.7.24", original).text;
      const after = render(second, "1.7.24", applied, { spec: specOf(first), original }).text;
      expect(parse(after)).toEqual(parse(render(second, "1.7.24", original).text));
      expect(render(second, "1.7.24", after, { spec: specOf(second), original }).text).toBe(after);
    });
    fc.assert(property, { seed: 1, numRuns: 60 });
  });

  it.each([
    ["1.7.24", "version = 3", {}, "cannot read"],
    ["1.7.24", "[plugins.mystery]", {}, '"mystery"'],
    ["1.7.24", 'password = "secret', {}, /^\S+ is not valid TOML at line 1$/],
    ["2.3.4", "version = 4", { metrics: { address: ":1338" } }, "has no metrics.address"],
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
