import { X509Certificate } from "node:crypto";
import { fromBinary, toBinary } from "@bufbuild/protobuf";
import { KkError } from "../errors.ts";
import { type JoinToken, JoinTokenSchema } from "../gen/kkctl/v1/access_pb.ts";

const PREFIX = "kkjoin1.";

export function formatJoinToken(token: JoinToken): string {
  return PREFIX + Buffer.from(toBinary(JoinTokenSchema, token)).toString("base64url");
}

export function parseJoinToken(text: string): JoinToken & { readonly caPem: string } {
  try {
    const [, encoded] = text.trim().split(PREFIX);
    const token = fromBinary(JoinTokenSchema, Buffer.from(encoded ?? "", "base64url"));
    if (token.addresses.length === 0 || token.secret.length === 0) throw new Error("incomplete");
    return { ...token, caPem: new X509Certificate(token.ca).toString() };
  } catch {
    const remedy = "Pass on all that `kkctl agent token` prints.";
    throw new KkError({ code: "credentials-invalid", message: "this is not a whole join token", remedy });
  }
}
