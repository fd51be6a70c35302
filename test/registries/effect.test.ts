import fc from "fast-check";
import { beforeAll, expect, it } from "vitest";
import { pullImage, removeImage } from "../../agent/system/cri/client.ts";
import { loadedConfig, refusesImport } from "../../shared/containerd/loading.ts";
import { CONFIG_FILE, CRI, CRI_IMAGES, CRI_RUNTIME, DROP_IN_FOLDER } from "../../shared/containerd/names.ts";
import { valueAt, withSetting } from "../../shared/containerd/tables.ts";
import { formatToml, parseToml } from "../../shared/containerd/toml.ts";
import { newestVersion, pathIn } from "../../shared/containerd/versions.ts";
import { atLeast, parseVersion } from "../../shared/values/version.ts";
import { describeLab, startRegistry } from "../support/index.ts";
import { containerdPid, criOf, LOGIN, useRuntimes } from "./fixture.ts";

const IMAGE = "quay.io/team/app:1";
const DROP_IN = "/etc/containerd/conf.d/site.toml";
const IMPORTS = 'imports = ["conf.d/*.toml"]';

const inCri = (settings) => ({ containerd: { config: { plugins: { [CRI]: settings } } } });
const restart = (host) => host.exec("systemctl daemon-reload; systemctl reset-failed; systemctl restart containerd");

/** The lab cannot reach quay.io, so a pull succeeds only by way of the plan's mirror. */
async function pull(host) {
  await removeImage(IMAGE, criOf(host));
  await pullImage(IMAGE, criOf(host));
}

/** Plans that send quay.io to a mirror. */
function useMirrors(site) {
  let open;
  let guarded;
  beforeAll(async () => {
    open = await startRegistry(site.lab);
    guarded = await startRegistry(site.lab, { login: LOGIN });
    for (const { pushImage } of [open, guarded]) await pushImage("team/app:1");
  });
  return {
    withoutLogin: (more) => ({ mirrors: { "quay.io": [open.url] }, ...more }),
    withLogin: (more) => ({
      registries: { [guarded.host]: { plainHTTP: true, ...LOGIN } },
      mirrors: { "quay.io": [guarded.host] },
      ...more,
    }),
  };
}

describeLab("the plan in the containerd that runs", () => {
  const site = useRuntimes(["v17", "v2"]);
  const { withLogin } = useMirrors(site);
  const diff = async (spec) => site.kkctl("diff", (await site.plan(spec)).path);

  it("is drift while containerd runs on another file than the one that is there", async () => {
    await site.mustApply(withLogin());
    for (const host of site.hosts) {
      await host.exec(`sed -i.kept s/certs.d/other.d/ ${CONFIG_FILE}`);
      await restart(host);
      await host.exec(`mv ${CONFIG_FILE}.kept ${CONFIG_FILE}`);
      await expect(pull(host)).rejects.toThrow("could not pull");
    }
    const { nodes } = await site.kkctl("status");
    expect(site.names.map((host) => nodes.find(({ name }) => name === host).drift)).toMatchObject([
      [{ summary: expect.stringMatching(/restart containerd.*config_path/) }],
      [{ summary: expect.stringMatching(/restart containerd.*config\.toml/) }],
    ]);
    await site.mustApply(withLogin());
    for (const host of site.hosts) await pull(host);
  });

  it("is no drift when a file changes in ways that the plan does not care about", async () => {
    const before = await Promise.all(site.hosts.map(containerdPid));
    for (const host of site.hosts) await host.exec(`printf '[debug]\\nlevel = "warn"\\n' >> ${CONFIG_FILE}`);
    await site.mustApply(withLogin());
    expect(await Promise.all(site.hosts.map(containerdPid))).toEqual(before);
    for (const host of site.hosts) await restart(host);
    expect(await diff(withLogin())).toMatchObject({ exitCode: 0 });
  });

  it("is refused before any change if this containerd lacks a setting, or cannot read it", async () => {
    const before = await Promise.all(site.hosts.map(containerdPid));
    // The first is gone from 2.x, and the second is a number.
    const lacking = await site.apply(withLogin(inCri({ disable_cgroup: true })));
    expect(lacking.problems).toMatchObject([
      { nodes: ["v2"], message: expect.stringMatching(/ignore.*disable_cgroup/) },
    ]);
    const { problems } = await diff(withLogin(inCri({ max_container_log_line_size: "long" })));
    expect(problems.flatMap(({ nodes }) => nodes)).toEqual(site.names);
    for (const { message } of problems) expect(message).toMatch(/cannot read.*(long|string)/s);
    expect(await Promise.all(site.hosts.map(containerdPid))).toEqual(before);
  });

  it("holds with a cluster's kinds of setting, and with those that containerd spells its own way", async () => {
    const cri = {
      cni: { bin_dir: "/opt/cni/bin" },
      containerd: { runtimes: { runc: { options: { SystemdCgroup: true } } } },
    };
    const plugins = { [CRI]: cri, "io.containerd.gc.v1.scheduler": { startup_delay: "90s", pause_threshold: 0.1 } };
    const config = { plugins, oom_score: 3, metrics: { address: "127.0.0.1:1338" } };
    await site.mustApply(withLogin({ containerd: { sandboxImage: IMAGE, config } }));
    for (const host of site.hosts)
      expect(await host.output("curl -s 127.0.0.1:1338/v1/metrics")).toContain("containerd");
  });

  it("is worked out from its files as containerd itself loads them", async () => {
    const settings = [
      [[CRI, "registry", "config_path"], "/a", "/b"],
      [[CRI, "registry", "configs", "hub.test", "auth", "username"], "a", "b"],
      [[CRI, "sandbox_image"], "a:1", "b:1"],
      [[CRI, "containerd", "snapshotter"], "native", "zfs"],
      [[CRI, "containerd", "runtimes", "runc", "options", "SystemdCgroup"], true, false],
      [[CRI, "containerd", "default_runtime_name"], "a", "b"],
      [[CRI, "cni", "conf_dir"], "/a", "/b"],
      [[CRI, "enable_selinux"], true, false],
      [[CRI, "stream_server_port"], "1", "2"],
    ];
    const picks = fc.array(fc.tuple(fc.constantFrom(...settings), fc.constantFrom(1, 2)), { maxLength: 5 });
    const fileOf = (version, chosen) =>
      chosen
        .map(([setting, which]) => ({ path: pathIn(version, ["plugins", ...setting[0]]), value: setting[which] }))
        .reduce(withSetting, { version: BigInt(version) });
    for (const host of site.hosts) {
      const release = parseVersion(site.releases[host.name]);
      const newest = newestVersion(release);
      const file = fc.tuple(fc.integer({ min: 2, max: newest }), picks).map((parts) => fileOf(...parts));
      const dumpOf = async (main, imports) => {
        const paths = imports.map((_, index) => `/tmp/${index}.toml`);
        const writes = [[{ ...main, imports: paths }, "/tmp/main.toml"], ...imports.map((one, at) => [one, paths[at]])];
        const script = writes.map(([config, path]) => `cat > ${path} <<'END'\n${formatToml(config)}END\n`).join("");
        return parseToml(await host.output(`${script}containerd --config /tmp/main.toml config dump`), "the dump");
      };
      const defaults = await dumpOf({ version: BigInt(newest) }, []);
      const property = fc.asyncProperty(file, fc.array(file, { maxLength: 2 }), async (main, imports) => {
        fc.pre(!imports.some((one) => refusesImport(main, one, release)));
        const [dump, loaded] = [await dumpOf(main, imports), loadedConfig(main, imports, release)];
        for (const path of settings.map(([keys]) => pathIn(newest, ["plugins", ...keys]))) {
          const foreseen = valueAt(loaded, path) ?? valueAt(defaults, path);
          expect(foreseen || undefined, path.join(".")).toEqual(valueAt(dump, path) || undefined);
        }
      });
      const numRuns = newest > 2 ? 20 : 5;
      await fc.assert(property, { seed: 1, numRuns, unbiased: true });
    }
  });

  it("fails if a later drop-in of the unit sets another proxy, until that is removed", async () => {
    const own = `${DROP_IN_FOLDER}/override.conf`;
    const spec = withLogin({ proxy: { https: `http://${site.lab.address}:3128` } });
    for (const host of site.hosts) await host.writeFile(own, "[Service]\nEnvironment=HTTPS_PROXY=\n");
    expect((await site.apply(spec)).problems[0]).toMatchObject({
      code: "not-verified",
      message: expect.stringContaining("HTTPS_PROXY"),
    });
    for (const host of site.hosts) await host.exec(["rm", own]);
    await site.mustApply(spec);
  });

  it("fails if the unit overrides it, until that is removed", async () => {
    const flags = `${DROP_IN_FOLDER}/flags.conf`;
    const unit = "[Service]\nExecStart=\nExecStart=/usr/bin/containerd --root /var/lib/containerd\n";
    for (const host of site.hosts) await host.writeFile(flags, unit);
    const spec = withLogin({ containerd: { dataDir: "/var/lib/elsewhere" } });
    expect((await site.apply(spec)).problems[0]).toMatchObject({
      code: "not-verified",
      message: expect.stringContaining('root is "/var/lib/containerd"'),
      remedy: expect.stringContaining("systemctl cat containerd"),
    });
    for (const host of site.hosts) await host.exec(["rm", flags]);
    await site.mustApply(spec);
    for (const host of site.hosts) expect(await host.exists("/var/lib/elsewhere/tmpmounts")).toBe(true);
  });
});

describeLab("containerd 2.x, which migrates and merges its files", () => {
  const site = useRuntimes(["v2"]);
  const { withLogin, withoutLogin } = useMirrors(site);
  let v2;
  beforeAll(() => {
    [v2] = site.hosts;
  });

  async function startWith(config, dropIn) {
    await v2.exec("rm -f /etc/containerd/conf.d/*");
    await v2.writeFile(CONFIG_FILE, config);
    if (dropIn) await v2.writeFile(DROP_IN, dropIn);
    await restart(v2);
  }

  // containerd 2.3 does not start if a drop-in has a later version than the main file.
  const mixesVersions = () => !atLeast(parseVersion(site.releases.v2), 2, 3);
  const snapshotsIn = async (snapshotter) =>
    (await v2.output(["ctr", "-n", "k8s.io", "snapshots", "--snapshotter", snapshotter, "ls"])).includes("Committed");

  it("takes the plan beside a drop-in of the latest version that containerd allows", async () => {
    const own = `version = 2\n${IMPORTS}\n[plugins."${CRI}".containerd]\nsnapshotter = "overlayfs"\n`;
    const [version, plugin] = mixesVersions() ? [3, CRI_RUNTIME] : [2, CRI];
    await startWith(own, `version = ${version}\n[plugins."${plugin}"]\nenable_cdi = false\n`);
    await site.mustApply(withLogin({ offline: true }));
    await pull(v2);
    await expect(pullImage("docker.io/library/x:1", criOf(v2))).rejects.toThrow("no resolve hosts");
    expect(await v2.output("containerd config dump")).toContain("enable_cdi = false");
  });

  it("names a later drop-in that undoes the plan, and is restarted once that has gone", async () => {
    const before = await v2.readFile(CONFIG_FILE);
    // Only beside a file of another version does a mere header replace the whole table.
    const setting = mixesVersions() ? 'headers = { X-Site = ["a"] }' : 'config_path = "/etc/elsewhere"';
    await v2.writeFile(DROP_IN, `version = 2\n[plugins."${CRI}".registry]\n${setting}\n`);
    await restart(v2);
    await expect(pull(v2)).rejects.toThrow("could not pull");
    const named = [{ message: expect.stringContaining(DROP_IN), remedy: expect.stringContaining("remove the file") }];
    expect((await site.kkctl("status")).nodes[0].health).toMatchObject(named);
    expect((await site.apply(withLogin({ offline: true }))).problems).toMatchObject(named);
    expect(await v2.readFile(CONFIG_FILE)).toBe(before);

    await v2.exec(["rm", DROP_IN]);
    await site.mustApply(withLogin({ offline: true }));
    await pull(v2);
  });

  it("gets a snapshotter and its way of pulling into a file of version 2, and out again", async () => {
    await startWith("version = 2\n");
    await site.mustApply(withoutLogin(inCri({ containerd: { snapshotter: "native" } })));
    await pull(v2);
    expect(await snapshotsIn("native")).toBe(true);

    await site.mustApply(withoutLogin(inCri({ use_local_image_pull: true })));
    expect(await v2.output("containerd config dump")).toMatch(
      /snapshotter = 'overlayfs'.*use_local_image_pull = true/s,
    );
  });

  it("pulls with the node's own snapshotter after the last login has left", async () => {
    await startWith(`version = 3\n[plugins."${CRI_IMAGES}"]\nsnapshotter = "native"\n`);
    await site.mustApply(withLogin());
    await site.mustApply(withoutLogin());
    await pull(v2);
    expect(await snapshotsIn("native")).toBe(true);
  });
});
