# The EMI ratings: the auto recipe's features, into trees, a net and both factorization machines.
# Put the files that docs/accuracy.md describes in a folder called emi, beside this one.

data:
  train: emi/train.csv.gz
  test: emi/test.csv
  target: Rating
  user: User
  item: Track
  # It tells the test rows apart, and heads the predictions.
  id: sample_id
  joins:
    # 93.7% of the log's rows find a match.
    - {file: emi/users.csv.gz, by: {User: RESPID}}
    # 98.9% of the log's rows find a match.
    - {file: emi/words.csv.gz, by: [User, Artist]}

# The test rows are a random sample of the log.
clock: {kind: folds}

validation: {kind: random, share: 0.2}

features:
  # What a row says of itself.
  - {kind: columns, names: [Artist, Time, GENDER, AGE, WORKING, REGION, MUSIC, LIST_OWN, LIST_BACK,
    Q1, Q2, Q3, Q4, Q5, Q6, Q7, Q8, Q9, Q10, Q11, Q12, Q13, Q14, Q15, Q16, Q17, Q18, Q19, HEARD_OF,
    OWN_ARTIST_MUSIC, LIKE_ARTIST]}
  # Many 0/1 columns, as a set: each counts for more in a small one.
  - {kind: tags, ticked: [Uninspired, Sophisticated, Aggressive, Edgy, Sociable, Laid back,
    Wholesome, Uplifting, Intriguing, Legendary, Free, Thoughtful, Outspoken, Serious, Good lyrics,
    Unattractive, Confident, Old, Youthful, Boring, Current, Colourful, Stylish, Cheap, Irrelevant,
    Heartfelt, Calm, Pioneer, Outgoing, Inspiring, Beautiful, Fun, Authentic, Credible, Way out,
    Cool, Catchy, Sensitive, Mainstream, Superficial, Annoying, Dark, Passionate, Not authentic,
    Good Lyrics, Background, Timeless, Depressing, Original, Talented, Worldly, Distinctive,
    Approachable, Genius, Trendsetter, Noisy, Upbeat, Relatable, Energetic, Exciting, Emotional,
    Nostalgic, None of these, Progressive, Sexy, Over, Rebellious, Fake, Cheesy, Popular, Superstar,
    Relaxed, Intrusive, Unoriginal, Dated, Iconic, Unapproachable, Classic, Playful, Arrogant, Warm,
    Soulful], power: 0.5}
  # Numbers in ranges, so that they can be keys.
  - {kind: buckets, names: [LIKE_ARTIST], n: 8, columns: false}
  - {kind: buckets, name: quarters, names: [Time, AGE, Q1, Q2, Q3, Q4, Q5, Q6, Q7, Q8, Q9, Q10, Q11,
    Q12, Q13, Q14, Q15, Q16, Q17, Q18, Q19], n: 4, columns: false}
  # How often each key has been seen.
  - {kind: count, keys: [Track, Artist, User, [User, Artist]]}
  # Its mean label.
  - {kind: target_mean, keys: [Track, Artist, User, [User, Artist]], alpha: 5}
  # The range and the spread of the labels.
  - {kind: spread, keys: [User, [User, Artist], Track]}
  # What anybody would make of this row, as a sum of biases.
  # Its residual is what is particular to the user.
  - {kind: additive, name: anybody, keys: [Track, Artist, HEARD_OF, OWN_ARTIST_MUSIC, Boring,
    Good lyrics, Calm, Confident, Mainstream, Depressing, Unoriginal, Sensitive, Relatable,
    Inspiring, Catchy, Noisy, Classic, Unattractive, Superstar, Cheesy, Playful, Serious, Annoying,
    Outgoing, Superficial, Aggressive, Over, Cheap, Uninspired, Arrogant, Fake, Irrelevant, Free,
    Not authentic, Good Lyrics, Intrusive, Unapproachable, Emotional, Laid back, Distinctive,
    Heartfelt, Colourful, Relaxed, Exciting, Intriguing, Uplifting, Rebellious, Youthful,
    Background, Upbeat, Genius, Sociable, Sophisticated, Outspoken, Way out, Talented, Original,
    Dated, Current, Cool, Popular, Soulful, Authentic, Energetic, Beautiful, Credible, Timeless,
    Thoughtful, Fun, Edgy, Warm, Stylish, Approachable, Passionate, None of these, Legendary,
    Trendsetter, Iconic, Nostalgic, Dark, Progressive, Old, Pioneer, Worldly, Wholesome, Sexy,
    buckets.LIKE_ARTIST, LIST_BACK, Time, LIST_OWN, quarters.Time, quarters.AGE, quarters.Q1,
    quarters.Q2, quarters.Q3, quarters.Q4, quarters.Q5, quarters.Q6, quarters.Q7, quarters.Q8,
    quarters.Q9, quarters.Q10, quarters.Q11, quarters.Q12, quarters.Q13, quarters.Q14, quarters.Q15,
    quarters.Q16, quarters.Q17, quarters.Q18, quarters.Q19, [Track, MUSIC], [Track, REGION],
    [Track, quarters.AGE]], alpha: 20, biases: false}
  # The same with the user's own biases: a steady estimate, and one that is quick to move.
  - {kind: additive, name: steady, keys: [Track, Artist, User, [User, Artist], HEARD_OF,
    OWN_ARTIST_MUSIC, Boring, Good lyrics, Calm, Confident, Mainstream, Depressing, Unoriginal,
    Sensitive, Relatable, Inspiring, Catchy, Noisy, Classic, Unattractive, Superstar, Cheesy,
    Playful, Serious, Annoying, Outgoing, Superficial, Aggressive, Over, Cheap, Uninspired,
    Arrogant, Fake, Irrelevant, Free, Not authentic, Good Lyrics, Intrusive, Unapproachable,
    Emotional, Laid back, Distinctive, Heartfelt, Colourful, Relaxed, Exciting, Intriguing,
    Uplifting, Rebellious, Youthful, Background, Upbeat, Genius, Sociable, Sophisticated, Outspoken,
    Way out, Talented, Original, Dated, Current, Cool, Popular, Soulful, Authentic, Energetic,
    Beautiful, Credible, Timeless, Thoughtful, Fun, Edgy, Warm, Stylish, Approachable, Passionate,
    None of these, Legendary, Trendsetter, Iconic, Nostalgic, Dark, Progressive, Old, Pioneer,
    Worldly, Wholesome, Sexy, buckets.LIKE_ARTIST], alpha: 20, drift: 0, biases: false}
  # What that estimate misses for an item, or for a kind of user.
  - {kind: target_mean, name: misses, of: steady.residual, keys: [Track, LIST_BACK, Time,
    [Track, MUSIC], [Track, REGION], [Artist, MUSIC], [Artist, REGION]], alpha: 30}
  - {kind: additive, name: quick, keys: [User, [User, Artist], Track, Artist, HEARD_OF,
    OWN_ARTIST_MUSIC, Boring, Good lyrics, Calm, Confident, Mainstream, Depressing, Unoriginal,
    Sensitive, Relatable, Inspiring, Catchy, Noisy, Classic, Unattractive, Superstar, Cheesy,
    Playful, Serious, Annoying, Outgoing, Superficial, Aggressive, Over, Cheap, Uninspired,
    Arrogant, Fake, Irrelevant, Free, Not authentic, Good Lyrics, Intrusive, Unapproachable,
    Emotional, Laid back, Distinctive, Heartfelt, Colourful, Relaxed, Exciting, Intriguing,
    Uplifting, Rebellious, Youthful, Background, Upbeat, Genius, Sociable, Sophisticated, Outspoken,
    Way out, Talented, Original, Dated, Current, Cool, Popular, Soulful, Authentic, Energetic,
    Beautiful, Credible, Timeless, Thoughtful, Fun, Edgy, Warm, Stylish, Approachable, Passionate,
    None of these, Legendary, Trendsetter, Iconic, Nostalgic, Dark, Progressive, Old, Pioneer,
    Worldly, Wholesome, Sexy, buckets.LIKE_ARTIST], biases: false, alpha: 3, drift: 0}
  # How much more than anybody the user likes things, and how sharply they tell good from bad.
  - {kind: target_mean, name: residual_means, of: anybody.residual, keys: [User, [User, Artist]],
    alpha: 1}
  - {kind: spread, name: residual_spread, of: anybody.residual, keys: [User, [User, Artist]]}
  - {kind: slope, keys: [User, [User, Artist]], against: anybody.estimate}
  # The user's usual LIKE_ARTIST, and how it sways them.
  - {kind: slope, name: habits, against: LIKE_ARTIST, keys: [User]}
  # Sparse inputs for the factorization machine.
  - {kind: one_hot, name: ids, keys: [GENDER, WORKING, REGION, MUSIC, LIST_OWN, LIST_BACK, HEARD_OF,
    OWN_ARTIST_MUSIC, Artist, buckets.LIKE_ARTIST, [User, Artist]]}
  - {kind: scale, names: [AGE, Q1, Q2, Q3, Q4, Q5, Q6, Q7, Q8, Q9, Q10, Q11, Q12, Q13, Q14, Q15,
    Q16, Q17, Q18, Q19, LIKE_ARTIST]}
  # Small categories, for the net.
  - {kind: one_hot, name: levels, keys: [Artist, HEARD_OF, OWN_ARTIST_MUSIC, buckets.LIKE_ARTIST]}
  # The track crossed with who the user is, for the winners' model.
  - {kind: one_hot, name: crosses, keys: [[Track, GENDER], [Track, WORKING], [Track, quarters.AGE],
    [Artist, GENDER]]}
  - {kind: one_hot, name: answers, keys: [GENDER, WORKING, MUSIC, HEARD_OF, OWN_ARTIST_MUSIC,
    buckets.LIKE_ARTIST]}

models:
  - {kind: lightgbm, params: {num_leaves: 31, learning_rate: 0.03, feature_fraction: 0.2},
    use: [columns, tags, buckets, quarters, count, target_mean, spread, anybody, steady, misses,
    quick, residual_means, residual_spread, slope, habits]}
  - {kind: net, nets: 4,
    use: [columns, tags, buckets, quarters, count, target_mean, spread, anybody, steady, misses,
    quick, residual_means, residual_spread, slope, habits, levels]}
  - {kind: fm, factors: 100, step: 0.0002, epochs: 100, start: 0.01, standardise: false,
    l2: {user_factors: 0.004, item_factors: 0.04, user_bias: 0, item_bias: 0, linear: 0.004},
    use: [answers, crosses, scale, tags], post: {kind: clip, low: 0, high: 100}}
  - {kind: bayesian_fm, factors: 8, sweeps: 80, use: [ids, scale, tags], post: {kind: clip, low: 0,
    high: 100}}

blend: weights
post: {kind: clip, low: 0, high: 100}
