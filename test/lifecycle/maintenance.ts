import { stat, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect } from "vitest";
import { eventually } from "../support/index.ts";

const WAIT = { timeout: 240_000 };

const servedSerial = (host, port = 6443) =>
  host.output(
    `(openssl s_client -connect ${host.address}:${port} </dev/null 2>/dev/null || true) | openssl x509 -noout -serial`,
  );

export async function restoresDeletedObject(cluster) {
  const folder = await cluster.lab.tempDir("snapshots");
  const [whole, cut] = [join(folder, "whole.db"), join(folder, "cut.db")];
  const names = async () => (await cluster.kubectl(["get", "configmaps", "-o=name"])).match(/before|after/g);
  await cluster.kubectl(["create", "configmap", "before"]);
  const backup = await cluster.kkctl("etcd", "backup", "--out", whole, "-o", "json");
  expect(backup).toMatchObject({ exitCode: 0 });
  const { run, snapshot } = JSON.parse(backup.stdout);
  expect(run.operation).toBe("etcd-backup");
  expect(await stat(whole)).toMatchObject({ size: snapshot.bytes, mode: 0o100600 });
  await cluster.kubectl(["delete", "configmap", "before"]);
  await cluster.kubectl(["create", "configmap", "after"]);

  expect(await cluster.kkctl("etcd", "restore", whole)).toMatchObject({ exitCode: 2 });
  await writeFile(cut, "not a snapshot");
  await truncate(cut, 4096);
  expect(await cluster.kkctl("etcd", "restore", cut, "--confirm", "lab")).toMatchObject({ exitCode: 1 });
  expect(await names()).toEqual(["after"]);

  expect(await cluster.kkctl("etcd", "restore", snapshot.name, "--confirm", "lab")).toMatchObject({ exitCode: 0 });
  expect(await names()).toEqual(["before"]);
  expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
}

export async function renewsCertificates(cluster, controlPlane, etcd = controlPlane) {
  const before = [await servedSerial(controlPlane), await servedSerial(etcd, 2379)];
  expect(await cluster.kkctl("certs", "renew")).toMatchObject({ exitCode: 0 });
  const after = [await servedSerial(controlPlane), await servedSerial(etcd, 2379)];
  expect(after.filter((serial) => before.includes(serial))).toEqual([]);
  expect(after[0]).toBe(await controlPlane.output("openssl x509 -noout -serial -in /etc/kubernetes/pki/apiserver.crt"));

  const check = await cluster.kkctl("certs", "check", "-o", "json");
  expect(check.exitCode).toBe(0);
  expect(JSON.parse(check.stdout).certificates).toContainEqual(
    expect.objectContaining({ node: controlPlane.name, path: "/etc/kubernetes/pki/apiserver.crt", daysLeft: 364 }),
  );
  expect((await cluster.kkctl("status")).stdout).toMatch(/CERTS.*\n.* 364d /);
}

/** For a control plane that runs etcd too. */
export async function timersWorkAlone(cluster, host) {
  expect(await host.output("systemctl list-timers --no-legend 'kkctl-*' | grep -c '^[A-Z]'")).toBe("2");
  const backup = { schedule: "*:*:0/3", keep: 2, folder: "/srv/snapshots" };
  await cluster.apply({ spec: { kubernetes: { etcd: { backup }, certificates: { renewBefore: "400d" } } } });
  const serial = await servedSerial(host);
  await cluster.kkctl("coordinator", "stop");
  await host.exec("systemctl stop kk-agent");

  // The day's wait is all that is cut short.
  await host.writeFile("/run/systemd/system/kkctl-renew-certificates.timer.d/now.conf", "[Timer]\nOnActiveSec=1\n");
  await host.exec("systemctl daemon-reload && systemctl restart kkctl-renew-certificates.timer");
  const log = () => host.output("journalctl -u kkctl-renew-certificates -u kkctl-etcd-backup -o cat");
  await eventually(async () => expect(await log()).toContain("the certificates are renewed"), WAIT);
  expect(await servedSerial(host)).not.toBe(serial);
  await eventually(async () => expect((await log()).match(/^saved \/srv/gm).length).toBeGreaterThan(2), WAIT);
  await eventually(async () => expect(await host.output("ls /srv/snapshots | wc -l")).toBe("2"), WAIT);

  await host.exec(
    "rm -r /run/systemd/system/kkctl-renew-certificates.timer.d; systemctl daemon-reload; systemctl start kk-agent",
  );
  await eventually(
    () => cluster.apply({ spec: { kubernetes: { etcd: { backup: undefined }, certificates: undefined } } }),
    WAIT,
  );
  await host.exec("systemctl start kkctl-renew-certificates");
  await eventually(async () => expect(await log()).toContain("no certificate is due"));
}
