import * as z from "zod";
import { parseHost } from "../../shared/values/host.ts";
import { matching, parsed } from "./fields.ts";

export const time = z.strictObject({
  servers: z
    .array(parsed(parseHost))
    .default([])
    .describe("NTP servers, in place of the nodes' own. A node's name or address makes it a server for the others."),
  zone: matching(/^[A-Za-z][\w+-]*(\/[\w+-]+)*$/, "a time zone", "Write one such as Europe/Berlin or UTC.").optional(),
});
