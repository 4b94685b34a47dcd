// The page's frame, and which view goes in it.
import { call, forgetToken, refused, signOut, unreachable } from './api.js';
import { byId, h, render, submitted } from './dom.js';
import { moment, sentence } from './format.js';
import { Loader } from './loader.js';
import { button, empty, link, notice } from './parts.js';
import { Pulse } from './pulse.js';
import { currentRoute, go, href, reload } from './route.js';
import { isSplit } from './sharding.js';
import { browseList, browseView } from './views/browse.js';
import { clientsView } from './views/clients.js';
import { groupList, groupView } from './views/groups.js';
import { letterList, letterView } from './views/letters.js';
import { liteList, liteView } from './views/lite.js';
import { nodesView } from './views/nodes.js';
import { overviewView } from './views/overview.js';
import { scheduleList, scheduleView } from './views/schedules.js';
import { searchView } from './views/search.js';
import { shardsView } from './views/shards.js';
import { askToSignIn } from './views/signin.js';
import { timerList, timerView } from './views/timers.js';
import { topicList, topicView } from './views/topics.js';
import { transactionsView } from './views/transactions.js';

/** @import { View } from './loader.js' */

/**
 * A section's `one` is the view for an address that names a topic, a group or a schedule.
 * @type {Map<string, { label: string, all: View, one?: View }>}
 */
const SECTIONS = new Map([
  ['overview', { label: 'Overview', all: overviewView }],
  ['nodes', { label: 'Nodes', all: nodesView }],
  ['shards', { label: 'Shards', all: shardsView }],
  ['topics', { label: 'Topics', all: topicList, one: topicView }],
  ['messages', { label: 'Messages', all: browseList, one: browseView }],
  ['groups', { label: 'Groups', all: groupList, one: groupView }],
  ['clients', { label: 'Clients', all: clientsView }],
  ['timers', { label: 'Timers', all: timerList, one: timerView }],
  ['schedules', { label: 'Schedules', all: scheduleList, one: scheduleView }],
  ['dead-letters', { label: 'Dead letters', all: letterList, one: letterView }],
  ['lite', { label: 'Lite topics', all: liteList, one: liteView }],
  ['transactions', { label: 'Transactions', all: transactionsView }],
  ['search', { label: 'Search', all: searchView }],
]);

/** @type {View} */
const unknownView = async () => ({ body: empty('The console has no such page', link('nodes', '', 'Go to the nodes')), still: true });

const loader = new Loader(draw), pulse = new Pulse(draw);
/**
 * Why the last try to sign out failed.
 * @type {unknown}
 */
let signOutError;
let session = { secured: false, user: '' };
let route = currentRoute();

function show() {
  const before = route;
  route = currentRoute();
  const section = SECTIONS.get(route.section), moved = route.section !== before.section || route.name !== before.name;
  document.title = [route.name, section?.label, 'Ferry'].filter(Boolean).join(' · ');
  /** @type {HTMLDialogElement} */ (byId('dialog')).close();
  loader.show((route.name ? section?.one : section?.all) ?? unknownView, route, moved);
  if (moved) {
    byId('title').focus();
    scrollTo(0, 0);
  }
}

function draw() {
  if (refused(loader.error, 'UNAUTHENTICATED')) {
    location.reload(); // That also forgets all that the session was shown.
    return;
  }
  const focused = document.activeElement;
  render(byId('app'), [
    h('button.skip', { onclick: () => byId('title').focus() }, 'Skip to the content'),
    sidebar(),
    h('main', { 'aria-busy': String(loader.busy) }, heading(), h('div.view', { class: isStale() && 'stale', key: href(route.section, route.name) }, content())),
  ]);
  if (focused && !focused.isConnected) byId('title').focus({ preventScroll: true });
}

async function leave() {
  try {
    await signOut();
    location.reload();
  } catch (error) {
    signOutError = error;
    draw();
    scrollTo(0, 0);
  }
}

function leaveOnlyHere() {
  forgetToken();
  location.reload();
}

/** The page shows figures that could not be brought up to date. */
const isStale = () => loader.page !== undefined && (loader.error !== undefined || pulse.silent);

function sidebar() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return h('aside', {},
    h('a.brand', { href: href('overview') }, h('img', { src: 'console/icon.svg', alt: '' }), 'Ferry'),
    h('form', { role: 'search', onsubmit: submitted(({ id }) => go(href('search', '', { q: id }))) },
      h('input', { id: 'find', name: 'id', type: 'search', placeholder: 'Find a message id', 'aria-label': 'Find a message id', autocomplete: 'off' })),
    h('nav', { 'aria-label': 'Sections' }, [...SECTIONS].filter(([name]) => name !== 'shards' || isSplit() || name === route.section).map(([name, { label }]) =>
      h('a', { key: name, href: href(name), 'aria-current': name === route.section && 'page' }, label))),
    h('footer', {},
      session.secured
        ? h('p', {}, 'Signed in as ', h('b', {}, session.user), ' ', h('button', { onclick: leave }, 'Sign out'))
        : h('p', {}, h('b', {}, 'Not secured'), ': whoever reaches this port can do all of this.'),
      h('p', {}, `Times are in ${zone}.`)));
}

function heading() {
  const label = SECTIONS.get(route.section)?.label ?? 'Not found';
  const { page, loadedAt, live } = loader;
  return h('header', {},
    h('div.titles', {}, route.name && h('p.crumb', {}, link(route.section, '', label)), h('h1', { id: 'title', tabindex: -1 }, route.name || label)),
    h('div.freshness', {},
      page && h('span.muted', {}, `As of ${moment(loadedAt).slice(-8)}`),
      page && !page.still && h('button.live', { 'aria-pressed': String(live), onclick: () => loader.setLive(!live), class: isStale() && 'stale' }, isStale() ? 'Stale' : 'Live'),
      h('button', { key: 'refresh', onclick: reload }, 'Refresh')));
}

function content() {
  const { page, busy, progress } = loader, error = pulse.silent ? unreachable() : loader.error;
  const noLeader = refused(error, 'UNAVAILABLE', 'NOT_LEADER', 'OUTCOME_UNKNOWN');
  const others = refused(error, 'UNREACHABLE') && pulse.otherConsoles.map(({ name, url }) => [' ', h('a', { key: name, href: `${url}${location.hash}` }, `Open ${name}`)]);
  const problem = error !== undefined && [sentence(error), noLeader && [' ', isSplit() ? link('shards', '', 'See the shards') : link('nodes', '', 'See the nodes')], others];
  return [
    signOutError !== undefined && notice('bad', 'You are still signed in.', sentence(signOutError),
      ' The session works until the node ends it or restarts, for 12 hours at most. ', button('Try again', leave), ' ', button('Forget it in this tab only', leaveOnlyHere)),
    busy && (!page || progress) && h('p.loading', { role: 'status' }, progress || 'Loading…'),
    problem && notice('bad', page ? 'This page is out of date.' : 'This page could not be loaded.', problem),
    page?.body,
  ];
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  if (event.key !== '/' || event.ctrlKey || event.metaKey || document.activeElement?.closest('input, select, dialog')) return;
  event.preventDefault();
  byId('find').focus();
}

try {
  session = await call('get-session');
  if (session.secured && !session.user) {
    await askToSignIn(byId('app'));
    session = await call('get-session');
  }
  addEventListener('hashchange', show);
  addEventListener('reload', () => loader.refresh());
  addEventListener('keydown', focusSearch);
  show();
  pulse.start(() => loader.busy || (loader.live && !loader.page?.still));
} catch (error) {
  render(byId('app'), h('main.alone', {}, notice('bad', 'The console could not start.', sentence(error))));
}
