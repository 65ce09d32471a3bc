//! Which trials train together.

use std::collections::HashMap;

use super::Journal;
use crate::device::Device;
use crate::engine::{self, Plan};
use crate::train::{self, Task};
use crate::{Error, Result};

/// Trials that go through the same launches.
pub struct Group {
    /// The plan of the first trial.
    pub plan: Plan,
    /// The trials' places in the grid.
    pub places: Vec<usize>,
}

/// The trials that a journal lacks, in groups. It refuses now what would fail in a later one.
pub fn groups(journal: &Journal, device: &Device, task: &Task) -> Result<Vec<Group>> {
    let (mut shapes, mut numbers) = (Vec::<Vec<usize>>::new(), HashMap::new());
    // Each setting is known by the first one that can train in a group with it.
    let keys: Vec<_> = journal.settings.iter().map(|setting| engine::group_key(&setting.config)).collect();
    let firsts: Vec<_> = keys.iter().map(|key| keys.iter().position(|other| other == key)).collect();
    for place in journal.pending() {
        let number = *numbers.entry(firsts[place / journal.seeds]).or_insert(shapes.len());
        shapes.resize(shapes.len().max(number + 1), Vec::new());
        shapes[number].push(place);
    }
    journal.settings.iter().try_for_each(|setting| setting.config.check())?;
    let mut groups = Vec::new();
    for places in shapes {
        let config = journal.config(places[0]);
        let sets = journal.sets(task, &config)?;
        if sets.validation.is_none() && journal.selects() {
            return Err(Error::usage("a sweep ranks by validation accuracy, and there is no validation set")
                .fix("Give --validation a number above 0."));
        }
        let plan = Plan::new(&config, &sets.train)?;
        let most = engine::largest_group(device, train::checked_mode(device, &plan)?, &plan);
        let size = group_size(places.len(), journal.seeds, most);
        groups.extend(places.chunks(size).map(|places| Group { plan: plan.clone(), places: places.into() }));
    }
    // Settings then finish about in order, and few have weights waiting on the disk.
    groups.sort_by_key(|group| group.places[0]);
    Ok(groups)
}

/// As even as can be, and whole settings if one fits: those share their batches.
pub fn group_size(trials: usize, seeds: usize, most: usize) -> usize {
    let granule = if seeds <= most { seeds } else { 1 };
    let granules = trials.div_ceil(granule);
    granules.div_ceil(granules.div_ceil(most / granule)) * granule
}
