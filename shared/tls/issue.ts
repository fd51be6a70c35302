import "reflect-metadata";
import { createPrivateKey, createPublicKey, generateKeyPairSync, randomBytes, webcrypto } from "node:crypto";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";
import { KkError, messageOf } from "../errors.ts";
import { BACKDATE_MS, type Credentials } from "./credentials.ts";
import { type Identity, identityUri, SERVER_NAME } from "./identity.ts";

/** The CA that a coordinator's replicas share. */
export interface Authority {
  readonly certificatePem: string;
  readonly keyPem: string;
}

export interface IssueOptions {
  /** A name for people, such as `PLAN/NODE`. The default is the identity's name. */
  readonly label?: string;
  /** The default is a year. */
  readonly lifetimeMs?: number;
  /** Names and addresses, for a peer that checks those, as NATS does. */
  readonly hosts?: readonly string[];
}

const YEAR_MS = 365 * 86_400_000;
const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" } as const;

/** Makes a new CA. `label` is how an agent under it is described to any other coordinator. */
export async function createAuthority(label: string): Promise<Authority> {
  const keyPem = generateKey();
  const keys = await importKeys(keyPem);
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    ...validity(30 * YEAR_MS),
    name: subject(label),
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return { certificatePem: `${certificate.toString("pem")}\n`, keyPem };
}

export function generateKey(): string {
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return privateKey.export({ type: "pkcs8", format: "pem" }).toString();
}

/** Makes a certificate request for a key. It asks for nothing: the signer alone decides what the certificate says. */
export async function createRequest(keyPem: string): Promise<string> {
  const keys = await importKeys(keyPem);
  const request = await x509.Pkcs10CertificateRequestGenerator.create({
    name: subject("kkctl"),
    keys,
    signingAlgorithm: ALGORITHM,
  });
  return `${request.toString("pem")}\n`;
}

/** Issues a certificate for an identity. It takes only the public key from the request. */
export async function signRequest(
  authority: Authority,
  csrPem: string,
  identity: Identity,
  options: IssueOptions = {},
): Promise<string> {
  const publicKey = await provenKeyOf(csrPem);
  const ca = new x509.X509Certificate(authority.certificatePem);
  const { clientAuth, serverAuth } = x509.ExtendedKeyUsage;
  const serves = identity.role === "coordinator" || identity.role === "node";
  const names = [...(options.hosts ?? []), ...(serves ? [SERVER_NAME] : [])];
  const hosts = names.map((value) => ({ type: isIP(value) ? "ip" : "dns", value }) as const);
  const certificate = await x509.X509CertificateGenerator.create({
    ...validity(options.lifetimeMs ?? YEAR_MS),
    subject: subject(options.label ?? identity.name),
    issuer: ca.subjectName,
    publicKey,
    signingKey: (await importKeys(authority.keyPem)).privateKey,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension(serves ? [clientAuth, serverAuth] : [clientAuth]),
      new x509.SubjectAlternativeNameExtension([{ type: "url", value: identityUri(identity) }, ...hosts]),
      await x509.AuthorityKeyIdentifierExtension.create(ca.publicKey),
    ],
  });
  return `${certificate.toString("pem")}\n`;
}

/** A new key with its certificate, for a party that sits beside the CA. */
export async function issueCredentials(
  authority: Authority,
  identity: Identity,
  options: IssueOptions = {},
): Promise<Credentials> {
  const keyPem = generateKey();
  const certificatePem = await signRequest(authority, await createRequest(keyPem), identity, options);
  return { caPem: authority.certificatePem, certificatePem, keyPem };
}

/** A new key and a plain server certificate from a CA of any maker, RSA or ECDSA. It ends when the CA does, at the latest. */
export async function issueForServer(authority: Authority, host: string, lifetimeMs: number): Promise<Credentials> {
  const ca = new x509.X509Certificate(authority.certificatePem);
  const pkcs8 = createPrivateKey(authority.keyPem).export({ type: "pkcs8", format: "der" });
  const signingAlgorithm = { ...ca.publicKey.algorithm, hash: "SHA-256" };
  const keyId = ca.getExtension(x509.SubjectKeyIdentifierExtension)?.keyId;
  const keyPem = generateKey();
  const certificate = await x509.X509CertificateGenerator.create({
    ...validity(Math.min(lifetimeMs, ca.notAfter.getTime() - Date.now())),
    subject: subject("registry"),
    issuer: ca.subjectName,
    publicKey: (await importKeys(keyPem)).publicKey,
    signingKey: await webcrypto.subtle.importKey("pkcs8", pkcs8, signingAlgorithm, false, ["sign"]),
    signingAlgorithm,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension([{ type: isIP(host) ? "ip" : "dns", value: host }]),
      ...(keyId ? [new x509.AuthorityKeyIdentifierExtension(keyId)] : []),
    ],
  });
  return { caPem: authority.certificatePem, certificatePem: `${certificate.toString("pem")}\n`, keyPem };
}

async function provenKeyOf(csrPem: string): Promise<x509.PublicKey> {
  try {
    const request = new x509.Pkcs10CertificateRequest(csrPem);
    const key = createPublicKey({ key: Buffer.from(request.publicKey.rawData), format: "der", type: "spki" });
    if (key.asymmetricKeyDetails?.namedCurve !== "prime256v1") throw new Error("its key is not on the curve P-256");
    if (!(await request.verify())) throw new Error("its signature is wrong");
    return request.publicKey;
  } catch (caught) {
    const message = `the certificate request cannot be signed: ${messageOf(caught)}`;
    const remedy = "Pass on what `kk-agent request` prints, unchanged.";
    throw new KkError({ code: "credentials-invalid", message, remedy }, { cause: caught });
  }
}

function validity(lifetimeMs: number): { serialNumber: string; notBefore: Date; notAfter: Date } {
  const now = Date.now();
  return {
    serialNumber: `4${randomBytes(16).toString("hex").slice(1)}`, // positive, and with no leading zero to drop
    notBefore: new Date(now - BACKDATE_MS),
    notAfter: new Date(now + lifetimeMs),
  };
}

function subject(label: string): x509.Name {
  return new x509.Name([{ CN: [{ utf8String: label }] }]);
}

async function importKeys(keyPem: string): Promise<webcrypto.CryptoKeyPair> {
  const pkcs8 = createPrivateKey(keyPem).export({ type: "pkcs8", format: "der" });
  const spki = createPublicKey(keyPem).export({ type: "spki", format: "der" });
  return {
    privateKey: await webcrypto.subtle.importKey("pkcs8", pkcs8, ALGORITHM, false, ["sign"]),
    publicKey: await webcrypto.subtle.importKey("spki", spki, ALGORITHM, true, ["verify"]),
  };
}
