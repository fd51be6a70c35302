import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { renderContainerdConfig } from "../../../shared/containerd/config.ts";
import { expectedSettings } from "../../../shared/containerd/expected.ts";
import { CRI_IMAGES } from "../../../shared/containerd/names.ts";
import { ContainerdSchema } from "../../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import { parseVersion } from "../../../shared/values/version.ts";
import { refuseIgnored } from "./config-files.ts";

const REGISTRY = `[plugins."${CRI_IMAGES}".registry]\nconfig_path = "/etc/containerd/certs.d"\n`;

/** No release lacks logins yet, so its dump is made up. */
function judge(fields, stdout) {
  const [spec, release] = [create(ContainerdSchema, fields), parseVersion("2.9.0")];
  const { config } = renderContainerdConfig(spec, { release });
  const host = {
    machine: {},
    withInputFile: (_, use) => use("/input"),
    tryRun: async () => ({ exitCode: 0, stdout, stderr: "" }),
  };
  const files = { main: { path: "/config.toml", config }, imports: [] };
  return refuseIgnored({ binary: "c", version: "2.9.0" }, files, expectedSettings(spec, config, release), { host });
}

it("refuses a login on a release that drops it, and takes a plan without one", async () => {
  const logins = [{ authority: "hub.test", username: "u", password: "p" }];
  await expect(judge({ logins }, REGISTRY)).rejects.toThrow(/takes no logins.*hub\.test$/);
  await expect(judge({}, REGISTRY)).resolves.toBeUndefined();
});

it("knows a duration in containerd's spelling", async () => {
  const plugin = "io.containerd.gc.v1.scheduler";
  const fields = { settingsJson: JSON.stringify({ plugins: { [plugin]: { startup_delay: "90s" } } }) };
  const dump = (delay) => `${REGISTRY}[plugins."${plugin}"]\nstartup_delay = "${delay}"`;
  await expect(judge(fields, dump("1m30s"))).resolves.toBeUndefined();
  await expect(judge(fields, dump("100ms"))).rejects.toThrow("would ignore");
});
