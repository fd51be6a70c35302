import { appendFileSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { tempDir } from "../../test/support/temp-dir.ts";
import { createHost } from "../host/local-host.ts";
import { readPodLog } from "./pod-logs.ts";

const START = Date.parse("2026-01-31T12:00:00Z");
const ETCD = "kube-system_etcd-cp1_aaa/etcd";

/** A node's /var/log/pods, where each record is written a second after the last, in a zone that is not UTC. */
function node() {
  const root = tempDir("pod-logs");
  const at = (path) => join(root, "var/log/pods", path);
  let [seconds, rotations] = [0, 0];
  function write(path, ...records) {
    mkdirSync(dirname(at(path)), { recursive: true });
    for (const record of records) {
      const time = new Date(START + ++seconds * 1000 + 3600_000).toISOString().replace("Z", "5+01:00");
      appendFileSync(at(path), `${time} ${/^std/.test(record) ? record : `stderr F ${record}`}\n`, "latin1");
    }
  }
  function rotate(path) {
    const earlier = `${at(path)}.20260131-12000${rotations}`;
    if (rotations++ > 0) {
      writeFileSync(`${earlier}.gz`, gzipSync(readFileSync(earlier)));
      rmSync(earlier);
    }
    renameSync(at(path), `${at(path)}.20260131-12000${rotations}`);
  }
  const open = (pod, range) =>
    readPodLog(pod, { follow: false, ...range }, { host: createHost(root), signal: new AbortController().signal });
  async function read(pod, range = {}) {
    const lines = [];
    for await (const batch of open(pod, range)) lines.push(...batch);
    return lines;
  }
  /** `next` gives the texts that come up to the named one. In between, the reader stands still. */
  function follow(pod) {
    const batches = open(pod, { follow: true, lastLines: 1 })[Symbol.asyncIterator]();
    const stop = () => batches.return();
    onTestFinished(stop);
    async function next(last) {
      const seen = [];
      while (!seen.includes(last)) seen.push(...texts((await batches.next()).value));
      return seen;
    }
    return { next, stop };
  }
  return { at, write, rotate, read, follow };
}
const texts = (lines) => lines.map(({ text }) => text);

test("the last lines of each attempt are given, the oldest attempt first", async () => {
  const { write, read } = node();
  write(`${ETCD}/9.log`, "a", "b", "crashed");
  write(`${ETCD}/10.log`, "c", "d", "stdout P no newline");
  expect(await read("etcd", { lastLines: 2 })).toMatchObject([
    { source: "etcd-cp1/etcd#9", text: "b", unixMs: BigInt(START + 2000) },
    { text: "crashed" },
    { source: "etcd-cp1/etcd#10", text: "d" },
    { text: "no newline" },
  ]);
  expect(await read("etcd", { lastLines: 0 })).toEqual([]);
});

test("a long line is joined, even inside a character and around the other stream", async () => {
  const { write, read } = node();
  write(`${ETCD}/0.log`, "stdout P caf\xc3", "other", "stdout F \xa9\r 100%", "");
  expect(texts(await read("etcd"))).toEqual(["other", "café\r 100%", ""]);
});

test("a time reaches into rotated and compressed files", async () => {
  const { write, rotate, read } = node();
  for (const lines of ["ab", "cd"]) {
    write(`${ETCD}/0.log`, ...lines);
    rotate(`${ETCD}/0.log`);
  }
  expect(texts(await read("etcd", { sinceMs: START + 2000 }))).toEqual([..."bcd"]);
  write(`${ETCD}/0.log`, "e");
  expect(texts(await read("etcd", { lastLines: 4 }))).toEqual([..."bcde"]);
});

test("following gives each line once across rotations, a restart and a new pod, and closes its files", async () => {
  const { at, write, rotate, follow } = node();
  const descriptors = readdirSync("/proc/self/fd").length;
  const log = `${ETCD}/0.log`;
  write(log, "old", "a");
  const { next, stop } = follow("etcd");
  expect(await next("a")).toEqual(["a"]);
  for (const lines of ["bc", "de", "fg"]) {
    write(log, ...lines);
    rotate(log);
  }
  write(log, "h");
  expect(await next("h")).toEqual([..."bcdefgh"]);
  write(log, "i");
  write(`${ETCD}/1.log`, "j", "k");
  expect(await next("k")).toEqual([..."ijk"]);
  write(`${ETCD}/1.log`, "l");
  rmSync(at(dirname(ETCD)), { recursive: true });
  write("kube-system_etcd-cp1_bbb/etcd/0.log", "m");
  expect(await next("m")).toEqual([..."lm"]);
  await stop();
  expect(readdirSync("/proc/self/fd").length).toBeLessThanOrEqual(descriptors);
});

test("a whole name goes before the start of one, and a wrong one lists the pods", async () => {
  const { write, read } = node();
  write("shop_web_1/app/0.log", "web");
  write("shop_web-2_2/app/0.log", "web-2");
  write(`${ETCD}/0.log`, "etcd");
  expect(texts(await read("shop/web"))).toEqual(["web"]);
  await expect(read("etc")).rejects.toMatchObject({
    problems: [{ code: "not-found", remedy: expect.stringContaining("etcd-cp1, shop/web") }],
  });
});
