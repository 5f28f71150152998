// Adds files to the library. They go a few at a time, so that progress shows and no upload is too large.

import { json } from "./api.js";
import { isTar, unpacked, zipped } from "./archives.js";
import { titleOf } from "./files.js";
import { list } from "./library.js";
import { $, attempt, counted, Problem, tell, withProgress } from "./status.js";

const [FILES_AT_ONCE, BYTES_AT_ONCE] = [16, 4 << 20];
const SETTLING = 1000; // Milliseconds for the service to store the slices that it was storing at a stop.
const WITHOUT_PATIENT = /\.(nii|img|png|npy)(\.gz)?$/i;
const BIDS_SUBJECT = /(^|\/)sub-/;
const REASONS = { no_subject: "no PatientID or folder names the subject, so type a name above and add again" };

let queue = Promise.resolve();

/** The typed subject holds for these files alone. */
export function add(files) {
  const subject = $("subject").value.trim();
  $("subject").value = "";
  const run = () => withProgress((...job) => inTurn(files, subject ? { subject } : {}, ...job));
  return attempt(run);
}

function inTurn(files, query, progress, stop) {
  progress(`${titleOf(files)}: waiting`);
  const stopped = new Promise((resolve) => stop.addEventListener("abort", resolve));
  const own = Promise.race([queue, stopped]).then(() => send(files, query, progress, stop));
  queue = Promise.allSettled([queue, own]);
  return own;
}

async function send(files, query, progress, stop) {
  const title = titleOf(files) + (query.subject ? `, as ${query.subject}` : "");
  const members = await unpacked(files);
  const total = { new: 0, known: 0, leftOut: {} };
  const before = await librarySize();
  let [done, underWay] = [0, false];
  try {
    const all = [...batches(members)];
    if (!query.subject) refuseNamesakes(members);
    if (all.length > 1 && !query.subject) await checkNames(members, stop);
    for (const batch of all) {
      if (stop.aborted) break;
      progress(`${title}: adding`, done, done && members.length);
      const body = isTar(batch[0]) ? await batch[0].read() : await zipped(batch);
      underWay = true;
      count(total, await json("POST", "v1/references", query, { body, signal: stop }));
      [done, underWay] = [done + batch.length, false];
    }
  } catch (error) {
    if (error.name !== "AbortError") throw error;
    if (underWay) {
      // A request that is broken off has no answer, and may have stored half of a volume.
      await new Promise((resolve) => setTimeout(resolve, SETTLING));
      total.new = Math.max(total.new, (await librarySize()) - before);
    }
  } finally {
    const ending = done < members.length ? `Stopped with ${done} of ${counted(members.length, "file")} finished. ` : "";
    if (done || stop.aborted) tell(`${title}: ${ending}${summary(total)}.`);
    await list();
  }
}

const librarySize = async () => (await json("GET", "v1/references", { limit: 0 })).total;

/** A browser hides the folders above what is dropped, so the service cannot tell these apart. */
function refuseNamesakes(members) {
  if (members.some(({ namesake, path }) => namesake && WITHOUT_PATIENT.test(path) && !BIDS_SUBJECT.test(path))) {
    throw new Problem("Two of these have the same name, and may be different subjects. Drop the patients' own folders, or add each under a name.");
  }
}

/** The service refuses folders that may be two people of one name, if it sees both. Empty files add nothing. */
async function checkNames(members, signal) {
  const named = members.filter(({ path }) => WITHOUT_PATIENT.test(path));
  if (named.length < 2) return;
  const body = await zipped(named.map(({ path }) => ({ path, size: 0, read: () => new Blob() })));
  await json("POST", "v1/references", {}, { body, signal });
}

const stemOf = ({ path }) => path.replace(/\.[a-z]+(\.gz)?$/i, "");

/** An image stays with its sidecars and its .hdr. A tar goes alone, since the service opens no archive inside another. */
function* batches(members) {
  let [batch, bytes] = [[], 0];
  for (const member of members) {
    const full = batch.length >= FILES_AT_ONCE || bytes + member.size > BYTES_AT_ONCE;
    const last = batch.at(-1);
    if (last && ((full && stemOf(last) !== stemOf(member)) || isTar(member) || isTar(last))) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(member);
    bytes += member.size;
  }
  if (batch.length) yield batch;
}

function count(total, answer) {
  total.new += answer.new;
  total.known += answer.ids.length - answer.new;
  for (const [why, number] of Object.entries(answer.left_out)) total.leftOut[why] = (total.leftOut[why] ?? 0) + number;
}

function summary({ new: added, known, leftOut }) {
  const reasons = Object.entries(leftOut).map(([why, number]) => `${number} left out: ${REASONS[why] ?? why.replaceAll("_", " ")}`);
  return [`${counted(added, "slice")} added`, ...(known ? [`${known} already there`] : []), ...reasons].join("; ");
}
