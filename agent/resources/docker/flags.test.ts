import { expect, it } from "vitest";
import { daemonFlags, saysAlready } from "./flags.ts";

const flags = daemonFlags(
  "/usr/bin/dockerd -H fd:// --exec-opt native.cgroupdriver=systemd --live-restore $OPTS -g /data --log-opt max-size=5m --log-opt=max-file=3".split(
    " ",
  ),
);

it("knows each flag by its key in daemon.json", () => {
  expect([...flags.keys()]).toEqual(["hosts", "exec-opts", "live-restore", "data-root", "log-opts"]);
});

it.each([
  ["exec-opts", ["native.cgroupdriver=systemd"], true],
  ["exec-opts", ["native.cgroupdriver=cgroupfs"], false],
  ["live-restore", true, true],
  ["live-restore", false, false],
  ["data-root", "/data/", true],
  ["log-opts", { "max-file": "3" }, true],
  ["log-opts", { "max-file": "4" }, false],
])("tells whether the flag for %s says %j", (key, value, says) =>
  expect(saysAlready(flags.get(key), value)).toBe(says),
);
