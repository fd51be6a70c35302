import type { Host } from "../../host/host.ts";

/** The number of a user or group. Undefined if the node has no such name. */
export async function idOf(host: Host, database: "passwd" | "group", name: string): Promise<number | undefined> {
  if (name === "" || name === "root") return 0;
  if (/^\d+$/.test(name)) return Number(name);
  const find = (table = ""): string | undefined =>
    table
      .split("\n")
      .map((line) => line.split(":"))
      .find((fields) => fields[0] === name)?.[2];
  // getent also knows a directory service's names, but costs a process.
  const id =
    find(await host.readText(`/etc/${database}`)) ?? find((await host.tryRun(["getent", "--", database, name])).stdout);
  return id === undefined ? undefined : Number(id);
}
