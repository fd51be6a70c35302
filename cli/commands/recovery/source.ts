import { writeFile } from "node:fs/promises";
import { create } from "@bufbuild/protobuf";
import { backupsAmong } from "../../../shared/backup/names.ts";
import { S3 } from "../../../shared/backup/s3.ts";
import { KkError, messageOf } from "../../../shared/errors.ts";
import { type S3Bucket, S3BucketSchema } from "../../../shared/gen/kkctl/v1/backup_pb.ts";
import { proxyFor, proxyFromEnvironment } from "../../../shared/http/proxy.ts";
import { readInput, regularFile } from "../../../shared/input-file.ts";
import { note } from "../../../shared/terminal.ts";
import { whyUnreadable } from "../../../supply/plan-files/files.ts";

export interface SourceFlags {
  readonly s3Endpoint?: string;
  readonly s3Region: string;
  readonly s3Ca?: string;
  readonly s3VirtualHost?: boolean;
}

const MOST_CA_BYTES = 1024 * 1024;

/** Finds the backup's file. One in a bucket is downloaded to `download`. */
export async function locateBackup(
  source: string,
  flags: SourceFlags,
  download: string,
): Promise<{ path: string; name: string }> {
  const [, name, key = ""] = /^s3:\/\/([^/]+)\/?(.*)$/.exec(source) ?? [];
  if (name === undefined) {
    await regularFile(source)
      .then(() => readInput(source, 1))
      .catch((caught: unknown) => Promise.reject(unreadable(source, caught)));
    return { path: source, name: source };
  }
  return S3.use(await bucketOf(name, flags), new AbortController().signal, async (s3) => {
    const chosen = backupsAmong([key])[0] ?? (await newestIn(s3, key.replace(/(?<=[^/])$/, "/"), source));
    const found = `s3://${name}/${chosen}`;
    note(`Fetching ${found}…`);
    await writeFile(download, await s3.get(chosen), { mode: 0o600 }).catch((cause: unknown) => {
      if (cause instanceof KkError) throw cause;
      const remedy = "Try again. If the disk is full, point TMPDIR at another.";
      throw new KkError({ code: "download-failed", message: `${found}: ${messageOf(cause)}`, remedy }, { cause });
    });
    return { path: download, name: found };
  });
}

async function newestIn(s3: S3, folder: string, source: string): Promise<string> {
  const all = backupsAmong(await s3.list(folder));
  const newest = all.find((key) => !key.slice(folder.length).includes("/"));
  if (newest) return newest;
  const remedy = all[0]
    ? `Add its folder. The newest below is ${all[0]}.`
    : "The prefix is the plan's name by default.";
  throw new KkError({ code: "not-found", message: `${source} has no backup`, remedy });
}

async function bucketOf(bucket: string, flags: SourceFlags): Promise<S3Bucket> {
  const { s3Endpoint = "", s3Region: region, s3Ca, s3VirtualHost: virtualHost } = flags;
  const { AWS_ACCESS_KEY_ID: accessKey, AWS_SECRET_ACCESS_KEY: secretKey } = process.env;
  const endpoint = /^https?:\/\//.test(s3Endpoint) ? URL.parse(s3Endpoint) : null;
  if (!endpoint || !accessKey || !secretKey) {
    const remedy = "Give --s3-endpoint https://HOST, and export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.";
    throw new KkError({ code: "usage", message: "a backup in S3 needs the server's URL and its keys", remedy });
  }
  const ca = s3Ca && (await readInput(s3Ca, MOST_CA_BYTES).catch((caught) => Promise.reject(unreadable(s3Ca, caught))));
  const route = { caPem: ca?.toString(), proxy: proxyFor(endpoint, proxyFromEnvironment())?.href };
  return create(S3BucketSchema, {
    endpoint: endpoint.origin,
    bucket,
    region,
    virtualHost,
    accessKey,
    secretKey,
    ...route,
  });
}

function unreadable(path: string, caught: unknown): KkError {
  return new KkError({ code: "input-unreadable", message: whyUnreadable(path, caught), remedy: "Check the path." });
}
