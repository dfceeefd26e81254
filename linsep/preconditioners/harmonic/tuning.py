"""The tuning constants of the preconditioner for harmonic unknowns. They set its speed, and never the answer.

Unless a comment gives another reason, a constant was varied until Planck-like, ground-based and steep skies took the
fewest iterations. `python -m bench.preconditioner --set NAME=VALUE` shows its effect on such skies. Most can change by
a third at the cost of one iteration in twenty. TOP, SHIFT, RATIO and SMALLEST_HOLE shape the first window, and are
the sensitive ones.

Signals are signal-to-noise ratios per mode, and depths are weights over the typical weight.
"""

# The cheap K
FAINTEST_SIGNAL = 1e-7  # what is left out moves K by at most the root of this
STRONGEST_MEAN_SIGNAL = 1e6  # past this, single precision's rounding of the field in the mask leaks into the data
FEWEST_PIXELS = 40_000  # smaller transforms are hardly faster in single precision

# Coverage
FAINT = 0.15  # a pixel below this share of its band's geometric mean weight counts as hidden
MOST_GAPS = 64  # the gaps that are considered; it only bounds the set-up's time
MOST_CORRECTIONS = 12  # the gaps that are corrected, each of which costs about as much as the main mask
GAP_DEGREES = 24  # the multipoles at which gaps are compared, evenly spaced in ln l
GAP_PHASE = 0.5  # a wave fits in a gap if its l times the gap's width passes this
TOLERATED = 5.0  # the variance in a gap may pass what the corrections give it by this factor, about the top of MK

# The lowest multipoles
MOST_ZERO_MODES = 16  # per field: l ≤ 3 on the sphere. Each costs one application of M and one stored vector.
WIDEST_LOW_PRIOR = 100.0  # a monopole's or dipole's variance over that of the next degree, as windows see it
FREE_SIGNAL = 1e3  # what windows assume of a field that has no prior at all

# Channels
NO_SIGNAL = 1e-6  # below this a channel is empty
ROUNDING = 1e-20  # Gram-Schmidt leaves this share of a response's power by rounding alone
WEIGHTED_SIGNAL = 0.1  # weaker modes do not feel uneven noise, and G alone serves them
LEAST_LMAX = 2  # of a channel, over the lowest multipole, so that spin 2 has modes
WINDOWED_SIGNAL = 1.5  # weaker modes are left to the white term
GAP_SIGNAL = 2.0  # a channel that a gap leaves weaker than this needs no correction there
# Windows leave out the variance that channels share, up to this factor in any direction. Bright foregrounds want it
# high. In polarisation they overtake the B modes over a wide range of l, where a high one leaves many slow modes.
UNSHARED = {"I": 5.0, "QU": 1.5}
RESTORED = 0.5  # the share of the rest that windows hold
SLIGHT_SHARE = 0.03  # a band below this share of the leading one is left out of a channel's depth, to save time
SINGLE_PRECISION_SIGNAL = 1e13  # summed over modes; past it, single precision's rounding leaks into the data

# The white term: the variance, in units of the noise, that a hidden pixel gains besides the windowed prior
WHITE = 3.5  # it grows as the root of the signal at lmax, where that is above one
WHITE_REACH = 4.0  # it follows the depth of the data this far from the rim, in radians of phase at the channel's end

# The depth of the data near a hidden pixel, which the windows and the white term follow
DEEP = 6.0  # the rim is solved at the typical depth and at this one, and windows go as a power between them
DEPTH_RANGE = (1 / 3, 30.0)  # as far as that power is trusted
EVEN = 1.3  # within this factor of the typical depth everywhere, one solution of the rim will do
TYPICAL_PULL = 0.003  # the weight of the typical depth, which takes over far from all data

# Grids
RESOLVED = 2.1  # a grid transforms accurately up to this l times its pixel width: 2 nside for HEALPix
LARGEST_KEPT = 4_000_000  # pixels; the tables that resample a larger grid are freed after the set-up

# Clearance. The first two make the kernel r⁻⁴; the others were fitted on ragged masks and uneven depths.
NARROWEST = 1.4  # r⁻⁴ is a sum of Gaussians an octave apart, of which this, in pixels, is the first;
NEIGHBOURS = (0.3, 0.06)  # the rest of it comes from the pixels at edges and at corners.
WIDEST = 1.5  # the last Gaussian's σ times the lowest multipole
GAUSSIAN_END = 4.5  # each is cut where l σ reaches this
LEAST_OCTAVE_LMAX = 4  # but not below this multiple of the lowest multipole
DEPTH_POWER_FAR = 0.1  # deeper data crowd more,
DEPTH_POWER_NEAR = 0.2  # and most at close range
FAINT_SHARE = 1.5  # faint data cap the clearance near the length
DEPTH_POWER_FAINT = 2 / 3  # on which a field with C_l ∝ l⁻³ stands out of their noise
LONE = 0.35  # a pixel counts as if at least this share of its surroundings were observed: ½ at a straight rim
LONE_SCALE = 2.5  # the σ of those surroundings, in pixels
SATURATION = 2.0  # how far sparse data are promoted between octaves
RINGING = 1e-3  # a smoothed mask below this is the transform's ringing, which must not be promoted

# The rim in one dimension
CELLS = 128  # so that a solution takes under a millisecond
HIDDEN_CELLS = 96
LEAST_PHASE = 0.05  # radians of the wave per cell, so that the hidden cells span the whole fade
# Wide beams carry a hidden wave across the rim. The weaker components absorb all but this share of it, at the typical
# depth and at DEEP, where what is left sets the top of MK.
SPILL = (0.12, 0.27)
LONGEST_WAVE = 0.4  # the beams are taken at this share of the wavenumber, since a level holds longer waves too

# Levels
TOP = 0.7  # the first level's multipole, over the last windowed one
RATIO = 4.0  # between the multipoles of two levels
BLEND = 1.8  # levels overlap by this factor in l on either side of their border
HEADROOM = 3.4  # a level's lmax over its multipole
TRIM = 0.8  # that may be cut to this share, if a coarser grid will then do
SHIFT = 1.1  # a level's window is that of a wave this much shorter than its own
LAST_LEVEL = 1.5  # levels end at this multiple of the lowest multipole,
LEAST_LEVEL_LMAX = 8  # and none has a lower lmax than this multiple
LEAST_WINDOW = 1e-6  # about the rounding of single precision
SMALLEST_HOLE = 0.5  # pixels of clearance, below which the first window closes

# Islands. Lengths are in radians of phase at the channel's last windowed multipole.
ISLAND_WAVE = 0.25  # at this share of that multipole,
ISLAND_SIGNAL = 1e3  # a channel must be this strong, or the blocks save less than they cost
ISLAND_SCALES = 1.1  # islands are looked for anew when that multipole has changed by this factor
THIN_SCALE = 5.0  # the σ of a pixel's surroundings
# For each size of block: the observed share of those surroundings below which an observed pixel needs one (it is ½ at
# a straight rim), its radius, its most pixels, and the most blocks in a channel. A small one takes 2 ms and 0.25 MB.
BLOCKS = ((0.06, 26.0, 700, 20), (0.27, 15.0, 256, 500))
MOST_OVERLAP = 3.0  # blocks within one radius of each other that count fully, since each raises the top of MK by one
BLOCK_SPACING = 0.4  # radii between the centres of blocks
LEAST_LOST = 0.9  # a pixel that has more than the rest of its weight left is in no block
LEAST_EIGENVALUE = 1e-7  # of a block's precision, whose spline is good to a tenth of this

# Correlated noise under an uneven depth
MODULATED_SIGNAL = 3.0  # a noise field is divided by the depth where it is stronger than this
MODULATED_END = 0.3  # and the product is kept as far as the field is this strong
WIDER_NOISE = 5.0  # the factor on the prior of those modes, which centres the spectrum of MK on a tapered patch
LEAST_FACTOR = 0.1  # shallower pixels are taken to have this ratio of the typical noise level to their own
FILL_SCALE = 0.15  # the first σ that fills the mask, times the lowest multipole,
FILL_STEP = 2**0.5  # the factor to the next,
FINEST_FILL = 0.7  # and the last, in pixels

# Pure E
SHARED_E = 5.0  # the plain windows take as much of E as this times the variance of B and the noise
LEAST_E_OVER_B = 20.0  # below this ratio, the iterations that pure E saves do not pay for its transforms
PURE_E_HEADROOM = 2.0  # the pure field's lmax over the last multipole at which E is in excess
PURE_E_SHARE = 0.4  # of the excess, since the sharp edge that purifying leaves raises the top of MK
REFLECTIONS = 2  # one is enough for a round patch; a ragged mask takes twice the iterations without the second
